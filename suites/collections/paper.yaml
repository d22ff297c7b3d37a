description: The NCM paper, with all its tasks in one run and one report
suites:
  - paper-lm1b
  - paper-owt
  - paper-tinystories
  - paper-xsum
  - paper-wmt14
  - paper-sudoku-easy
  - paper-sudoku-medium
  - paper-sudoku
  - paper-scaling
  - paper-ablations
time_untrained: true
shrunk_note: >-
  Each cell made one output, the longest sweeps were cut, and the inputs were made up, so nothing was downloaded.
  Except in the scaling part, each generator has 2 blocks of width 192 and at most 2,048 tokens, but NCM's tokenizer
  keeps its size.
  It shows that everything runs. Its times say nothing about the paper's models.
shrunk:
  samples: 1
  batch_sizes: 1
  repeats: 1
  network.depth: 2
  network.width: 192
  network.heads: 4
  paper-lm1b.task: {kind: synthetic, name: lm1b, vocab_size: 2048, length: 128}
  paper-lm1b.models.mdlm.settings: {steps: [11, 32, 128]}
  paper-lm1b.models.duo.settings: [{steps: [8, 32, 128], tail: draw}, {steps: 128, tail: draw, posterior: full}]
  paper-owt.task: {kind: synthetic, name: openwebtext, vocab_size: 2048, length: 1024}
  paper-tinystories.task: &tinystories {kind: synthetic, name: tinystories, vocab_size: 2048, length: 128}
  paper-tinystories.models.mdlm.settings.steps: 128
  paper-tinystories.models.duo.settings: {steps: 128, tail: draw}
  paper-tinystories.models.fmlm.settings.jumps: 32
  paper-xsum.task:
    {kind: synthetic, name: xsum, vocab_size: 2048, prompt_length: 512, length: 48, prompt_tokens: [360], target_tokens: [26]}
  paper-wmt14.task:
    {kind: synthetic, name: wmt14, vocab_size: 2048, prompt_length: 96, length: 64, prompt_tokens: [33], target_tokens: [24]}
  paper-wmt14.models.e2d2.config: {decoder_depth: 1, tied_head: true}
  paper-sudoku-easy.task.release: null
  paper-sudoku-medium.task.release: null
  paper-sudoku.task.release: null
  paper-scaling.task: {kind: synthetic, name: lm1b, vocab_size: 30528, length: 128}
  paper-scaling.network: {depth: 12, width: 768, heads: 12}
  paper-ablations.task: *tinystories
