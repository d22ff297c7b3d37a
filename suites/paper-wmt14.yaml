description: The paper's WMT14 comparison, with the released NCM on the release's test set. Our baselines are only timed.
extends: wmt14
only: [ncm, ar, mdlm, duo, e2d2]
task: {release: {subfolder: wmt14}}
samples: null
on_cpu: {samples: 2, batch_sizes: 2, repeats: 1, models.mdlm.settings.steps: 11, models.duo.settings.steps: 10}
models:
  ncm:
    weights: {hub: hazyresearch/ncm-checkpoints, subfolder: wmt14}
    settings:
      - {soft: false, temperature: 0, guidance: [0, 0.5, 1, 1.5, 2]}
      - {soft: true, guidance: [0, 0.5, 1, 1.5, 2]}
      - {soft: false, temperature: 0.5, candidates: [1, 2, 4, 8, 12]}
  ar: {weights: random, settings: {temperature: 0}}
  mdlm: {weights: random, settings: {steps: 64, order: confidence, temperature: 0}}
  duo: {weights: random, settings: {steps: 128, tail: draw}}
  e2d2: {weights: random, settings: {steps: 4}}  # the released weights have Qwen3's layers, which ours lacks
claims:
  source: the NCM paper (arXiv 2610.14162), by way of summaries of it, and its authors' README where a row says so
  rows:
    - {measure: bleu_lower, of: &hard {model: ncm, settings: {soft: false, temperature: 0}}, published: 22.6, nfe: 11,
       note: "A third party found this to be the lower-cased score."}
    - {measure: bleu_lower, of: {model: ncm, settings: {soft: false, temperature: 0, guidance: 1}}, published: 23.9,
       note: "A third party's account."}
    - {measure: bleu_lower, of: &soft {model: ncm, settings: {soft: true}}, published: 26.20, note: &readme "From the authors' README."}
    - {measure: bleu, of: *soft, published: 25.27, note: *readme}
    - {measure: bleu_lower, of: {model: ncm, settings: {candidates: 12}}, published: 25.2}
    - {measure: bleu_lower, of: ar, published: 25.2, nfe: 64}
    - {measure: bleu_lower, of: e2d2, published: 24.8, nfe: 64}
    - {measure: speed_up, of: *hard, over: e2d2, published: null}
    - {measure: speed_up, of: *hard, over: ar, published: null}
    - {measure: exact_recovery, of: ncm, published: 98.79}
    - {measure: codebook_use, of: ncm, published: 61.9}
