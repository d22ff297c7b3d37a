description: 6x6 Sudoku with 18 clues, on small models whose weights ship with the package
task: {kind: sudoku, name: sudoku-6x6, size: 6, clues: 18, train_puzzles: 60000}
network: {depth: 4, width: 96, heads: 4, position_table: true}
train: {positions: 4_000_000, batch_size: 32, optimizer: muon, learning_rate: 0.004, weight_decay: 0.02}
samples: 128
batch_sizes: 32
repeats: 3
budgets: {nfe: [2, 5], samples: 64, dials: default}
models:
  ncm:
    label: NCM
    weights: weights/demo/ncm
    config:
      tokenizer: {levels: [1, 4, 9, 18, 36], latent_width: 32, codebook_size: 16, decoder_heads: 2, budget_share: 0.08}
      prompt_table: true
      corruption: [0.15, 0.05]
    settings: {soft: true}
  ar:
    label: AR
    weights: weights/demo/ar
    settings: {temperature: 0}
  mdlm:
    label: MDLM
    weights: weights/demo/mdlm
    settings: {steps: [1, 2, 5], order: confidence, temperature: 0}
  duo:
    label: DUO
    weights: weights/demo/duo
    config: {condition_width: 32}
    settings: {steps: [1, 2, 4], temperature: 0}
