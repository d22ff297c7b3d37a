description: As paper-sudoku, on the medium puzzles
extends: paper-sudoku
task: {name: sudoku-medium, clues: 35, release: {subfolder: sudoku/medium}}
models:
  ncm:
    weights: {hub: hazyresearch/ncm-checkpoints, subfolder: sudoku/medium}
    settings: [{soft: false, temperature: 0}, {soft: true, soft_temperature: 4}]
claims:
  source: the NCM paper (arXiv 2610.14162), by way of summaries of it, and its authors' README where a row says so
  rows:
    - {measure: solved, of: {model: ncm, settings: {soft: false, temperature: 0}}, published: 96.5, nfe: 12}
    - {measure: solved, of: {model: ncm, settings: {soft: true}}, published: 97.75, note: "From the authors' README."}
    - {measure: solved, of: fmlm, published: 92.8, nfe: 16}
    - {measure: solved, of: {model: duo, settings: {steps: 128, tail: draw}}, published: 84.7, nfe: 128}
    - {measure: solved, of: ar, published: 5.1, nfe: 128}
    - {measure: exact_recovery, of: ncm, published: 100, note: "The paper's codebook use is 80 to 84%."}
