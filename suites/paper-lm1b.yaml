description: The paper's LM1B comparison, with the released NCM. Its rivals' weights are not on the hub, so they are only timed unless you name them.
extends: lm1b
only: [ncm, ar, mdlm, duo, distilled_duo]
task:  # the other judges are our own choice: our sources do not name the paper's four
  other_judges: [openai-community/gpt2-medium, EleutherAI/pythia-410m, HuggingFaceTB/SmolLM2-360M]
on_cpu:
  samples: 2
  batch_sizes: 2
  repeats: 3
  models.mdlm.settings.steps: 11
  models.duo.settings: {steps: 128, tail: draw, posterior: [mixture, full]}
  models.distilled_duo.settings.steps: 4
models:
  ncm:
    weights: {hub: hazyresearch/ncm-checkpoints, subfolder: lm1b/small}
    settings:
      - {frequency_penalty: 11.5, frequency_deficit: 2, adjacency_penalty: 10}
      - {frequency_penalty: 0, frequency_deficit: 0, adjacency_penalty: 0}
  ar:
    weights: random
    config: {position_table: true, rope_base: null, qk_norm: false, gelu: tanh, tied_head: true, head_bias: false}
  mdlm:
    weights: random
    config: &dit
      {condition_width: 128, qk_norm: false, gelu: tanh, attention_bias: false, norm_bias: false, final_norm_bias: false}
    settings: {steps: [4, 11, 32, 128, 512]}
  duo:
    weights: random
    config: *dit
    settings: [{steps: [4, 10, 32, 128, 512], tail: draw}, {steps: 128, tail: draw, posterior: full}]
  distilled_duo: {weights: random, config: *dit, settings: {steps: [1, 4, 16], tail: draw}}
claims:
  source: the NCM paper (arXiv 2610.14162), by way of summaries of it, and its authors' README where a row says so
  rows:
    - {measure: gen_ppl, of: ncm, published: 93.05, nfe: 12, note: "With penalties. The paper counts level 0, which takes no call."}
    - {measure: entropy, of: ncm, published: 4.31, nfe: 12}
    - {measure: gen_ppl, of: ncm, published: 94.76, note: &readme "From the authors' README."}
    - {measure: entropy, of: ncm, published: 4.32, note: *readme}
    - {measure: gen_ppl, of: &duo {model: duo, settings: {steps: 128, tail: draw}}, published: 97.30, nfe: 128}
    - {measure: entropy, of: *duo, published: 4.30, nfe: 128}
    - {measure: speed_up, of: ncm, over: {model: duo, settings: {steps: 128, posterior: full}}, published: 21,
       note: "Against DUO's sampler as published."}
    - {measure: speed_up, of: ncm, over: {model: duo, settings: {steps: 128, posterior: mixture}}, published: 21,
       note: "Against the fast, exact form of that sampler."}
    - {measure: speed_up, of: ncm, over: ar, published: null}
    - {measure: other_judges, of: ncm, published: 83.24, note: &judges "The mean under four judges."}
    - {measure: other_judges, of: *duo, published: 92.52, note: *judges}
    - {measure: exact_recovery, of: ncm, published: 99.86}
    - {measure: codebook_use, of: ncm, published: 89.3}
