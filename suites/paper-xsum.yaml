description: The paper's XSum comparison, with the released NCM on the release's test set. Our baselines are only timed.
extends: xsum
only: [ncm, ar, mdlm, duo, aurora]
task: {release: {subfolder: xsum}}
samples: null
on_cpu: {samples: 2, batch_sizes: 2, repeats: 1, models.mdlm.settings.steps: 9, models.duo.settings.steps: 8}
models:
  ncm:
    weights: {hub: hazyresearch/ncm-checkpoints, subfolder: xsum}
    settings:
      - {soft: false, temperature: 0, frequency_penalty: 2, frequency_deficit: 1, adjacency_penalty: 5}
      - {soft: true, guidance: [0, 0.25, 0.5, 1, 1.5, 2], frequency_penalty: 2, frequency_deficit: 1, adjacency_penalty: 5}
      - {soft: false, temperature: 0.5, candidates: [1, 2, 4, 8, 16], frequency_penalty: 2, frequency_deficit: 1, adjacency_penalty: 5}
  ar: {weights: random, settings: {temperature: 0}}
  mdlm: {weights: random, settings: {steps: 48, order: confidence, temperature: 0}}
  duo: {weights: random, settings: {steps: 128, tail: draw}}
  aurora: {weights: random, settings: {steps: 43, solver: stochastic}}  # 129 calls over three blocks
claims:
  source: the NCM paper (arXiv 2610.14162), by way of summaries of it, and its authors' README where a row says so
  rows:
    - {measure: rouge_l, of: &hard {model: ncm, settings: {soft: false, temperature: 0}}, published: 28.0, nfe: 8,
       note: "The released model makes nine calls."}
    - {measure: rouge_1, of: &soft {model: ncm, settings: {soft: true}}, published: 36.16, note: &readme "From the authors' README."}
    - {measure: rouge_2, of: *soft, published: 13.88, note: *readme}
    - {measure: rouge_l, of: *soft, published: 29.57, note: *readme}
    - {measure: rouge_l, of: {model: ncm, settings: {candidates: 16}}, published: 29.6}
    - {measure: rouge_l, of: aurora, published: 26.6, nfe: 128}
    - {measure: speed_up, of: *hard, over: aurora, published: 31,
       note: "Against our AURORA-style model, built from a second-hand account, with 43 steps for each block."}
    - {measure: speed_up, of: *hard, over: ar, published: null}
    - {measure: exact_recovery, of: ncm, published: 99.79}
    - {measure: codebook_use, of: ncm, published: 86.2}
