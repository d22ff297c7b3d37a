description: The paper's OpenWebText comparison, with the released MDLM, DUO and distilled DUO. NCM has the paper's shape and is only timed.
extends: openwebtext
only: [ncm, ar, mdlm, duo, distilled_duo]
repeats: 3
time_limit: 86_400  # by estimate, DUO's full posterior takes 1.5 hours a pass on an H100, and a warm-up is two passes
on_cpu:
  samples: 1
  batch_sizes: 1
  repeats: 1
  models.mdlm.settings.steps: 4
  models.duo.settings: {steps: 4, tail: draw, posterior: [mixture, full]}
  models.distilled_duo.settings.steps: 4
models:
  ncm: {weights: random}
  ar: {weights: random}
  mdlm:
    weights: {hub: kuleshov-group/mdlm-owt}
    settings: {steps: [8, 31, 128, 1024]}
  duo:
    weights: {hub: s-sahoo/duo}
    settings: [{steps: [8, 30, 128, 1024], tail: draw}, {steps: 1024, tail: draw, posterior: full}]
  distilled_duo:
    weights: {hub: s-sahoo/duo-distilled}
    config: {qk_norm: false, gelu: tanh, attention_bias: false, norm_bias: false, final_norm_bias: false}
    settings: {steps: [1, 4, 16], tail: draw}
claims:
  source: the NCM paper (arXiv 2610.14162), by way of summaries of it
  rows:
    - {measure: gen_ppl, of: ncm, published: 83.12, nfe: 32}
    - {measure: entropy, of: ncm, published: 5.42, nfe: 32}
    - {measure: gen_ppl, of: &duo {model: duo, settings: {steps: 1024, tail: draw}}, published: 77.69, nfe: 1024}
    - {measure: entropy, of: *duo, published: 5.55, nfe: 1024}
    - {measure: speed_up, of: ncm, over: {model: duo, settings: {steps: 1024, posterior: full}}, published: 10,
       note: "Against DUO's sampler as published."}
    - {measure: speed_up, of: ncm, over: {model: duo, settings: {steps: 1024, posterior: mixture}}, published: 10,
       note: "Against the fast, exact form of that sampler."}
    - {measure: speed_up, of: ncm, over: ar, published: null}
    - {measure: exact_recovery, of: ncm, published: 99.99}
    - {measure: codebook_use, of: ncm, published: 83.1}
