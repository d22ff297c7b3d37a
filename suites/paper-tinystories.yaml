description: The paper's TinyStories comparison, with the released NCM. Its rivals are only timed.
extends: tinystories
only: [ncm, ar, mdlm, duo, fmlm]
on_cpu:
  {samples: 2, batch_sizes: 2, repeats: 1, models.mdlm.settings.steps: 11, models.duo.settings.steps: 10,
   models.fmlm.settings.jumps: 3}
models:
  ncm:
    weights: {hub: hazyresearch/ncm-checkpoints, subfolder: tinystories}
  ar: {weights: random}
  mdlm: {weights: random, settings: {steps: 128}}
  duo: {weights: random, settings: {steps: 128, tail: draw, posterior: [mixture, full]}}
  fmlm: {weights: random, settings: {steps: 4, jumps: 32}}
claims:
  source: the NCM paper (arXiv 2610.14162), by way of summaries of it, and its authors' README where a row says so
  rows:
    - {measure: gen_ppl, of: ncm, published: 15.41}
    - {measure: gen_ppl, of: ncm, published: 15.54, note: &readme "From the authors' README."}
    - {measure: entropy, of: ncm, published: 3.97, note: *readme}
    - {measure: gen_ppl, of: ar, published: 8.89, note: &hearsay "A third party's account of the paper."}
    - {measure: gen_ppl, of: {model: mdlm, settings: {steps: 128}}, published: 17.89, note: *hearsay}
    - {measure: gen_ppl, of: {model: duo, settings: {steps: 128, tail: draw}}, published: 19.63, note: *hearsay}
    - {measure: gen_ppl, of: {model: fmlm, settings: {jumps: 32}}, published: 15.43, note: *hearsay}
    - {measure: speed_up, of: ncm, over: {model: duo, settings: {steps: 128, posterior: full}}, published: null}
    - {measure: speed_up, of: ncm, over: {model: duo, settings: {steps: 128, posterior: mixture}}, published: null}
    - {measure: speed_up, of: ncm, over: ar, published: null}
    - {measure: exact_recovery, of: ncm, published: 99.98}
    - {measure: codebook_use, of: ncm, published: 90.1}
