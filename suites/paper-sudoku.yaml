description: The paper's hard Sudoku comparison, with the released NCM on the release's puzzles. Our baselines are only timed.
extends: sudoku
only: [ncm, ar, mdlm, duo, fmlm]
task: {name: sudoku-hard, release: {subfolder: sudoku/hard}}
samples: null
on_cpu: {samples: 2, batch_sizes: 2, repeats: 1}
models:
  ncm:
    weights: {hub: hazyresearch/ncm-checkpoints, subfolder: sudoku/hard}
    settings: [{soft: false, temperature: 0}, {soft: true, soft_temperature: 3.75}]
  ar: {weights: random}
  mdlm: {weights: random, settings: {steps: 12, order: confidence, temperature: 0}}
  duo: {weights: random, settings: {steps: 128, tail: draw}}
  fmlm: {weights: random, settings: {steps: 16}}
claims:
  source: the NCM paper (arXiv 2610.14162), by way of summaries of it, and its authors' README where a row says so
  rows:
    - {measure: solved, of: &hard {model: ncm, settings: {soft: false, temperature: 0}}, published: 86.1, nfe: 12}
    - {measure: solved, of: {model: ncm, settings: {soft: true}}, published: 90.05, note: "From the authors' README."}
    - {measure: solved, of: fmlm, published: 81.3, nfe: 16}
    - {measure: solved, of: {model: duo, settings: {steps: 128, tail: draw}}, published: 58.4, nfe: 128}
    - {measure: solved, of: ar, published: 1.0, nfe: 128}
    - {measure: speed_up, of: *hard, over: fmlm, published: null}
    - {measure: speed_up, of: *hard, over: ar, published: null}
    - {measure: exact_recovery, of: ncm, published: 100, note: "The paper's codebook use is 80 to 84%."}
