description: The demo's 6x6 Sudoku and training budget, with the paper's other rivals. They must be trained first.
extends: demo
subject: ncm
budgets: null
train:
  stages:
    autoencoder: {learning_rate: 0.01}
    distillation: {learning_rate: 0.0005}
models:
  fmlm:
    label: FMLM
    config: {condition_width: 32}
    settings: {steps: [1, 2, 5]}
  e2d2:
    label: E2D2
    config: {decoder_depth: 1, block: 4}
    settings: {steps: [1, 4]}
  aurora:
    label: AURORA
    config: {condition_width: 32, block: 6, input_rank: 32, autoencoder: {depth: 1, budget_share: 0.05}}
    settings: {steps: [1, 4]}
  distilled_duo:
    label: Distilled DUO
    config: {condition_width: 32, distillation_share: 0.1, first_gap: 0.015625}
    settings: {steps: [2, 4], distilled: [true, false]}
  speculative:
    label: Speculative
    settings: {temperature: 0}
