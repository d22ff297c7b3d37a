description: Timing alone, of the released shapes with random weights and their released decoding settings
task: {kind: synthetic, name: lm1b, vocab_size: 30528, length: 128}
network: {depth: 12, width: 768, heads: 12}
samples: 1024
engine: tuned
ceiling: true
on_cpu:
  samples: 16
  models.mdlm-lm1b.settings.steps: 4
  models.duo-lm1b.settings.steps: 3
  models.fmlm-sudoku.settings.steps: 4
  models.aurora-xsum.settings.steps: 4
models:
  ncm-sudoku:
    method: ncm
    weights: random
    task: &sudoku {kind: sudoku, name: sudoku-9x9, size: 9, clues: 30}
    config:
      depth: 8
      width: 512
      heads: 8
      tokenizer:
        {levels: [1, 2, 4, 6, 9, 13, 18, 26, 37, 50, 67, 89], latent_width: 256, codebook_size: 16, decoder_heads: 4}
    settings: {soft: true, soft_temperature: 3.75}
  ncm-wmt14:
    method: ncm
    weights: random
    task: &wmt14
      kind: synthetic
      name: wmt14
      vocab_size: 151680
      prompt_length: 96
      length: 64
      # Estimated from newstest2014, at 3.5 German and 4.7 English characters a token.
      prompt_tokens: [3, 12, 15, 17, 20, 22, 24, 26, 29, 31, 33, 36, 38, 41, 45, 49, 52, 57, 65, 75, 96]
      target_tokens: [2, 10, 12, 13, 15, 16, 18, 19, 21, 22, 24, 26, 27, 29, 32, 34, 36, 40, 44, 51, 64]
    config:
      rope_base: 100_000
      tokenizer: {levels: [1, 4, 8, 14, 20, 26, 32, 40, 48, 56, 64], cascade_norm: true, cascade_final_norm: true}
      level0: prompt
      head_bias: false
    settings: {soft: true}
  ncm-xsum:
    method: ncm
    weights: random
    task: &xsum
      kind: synthetic
      name: xsum
      vocab_size: 50304
      prompt_length: 512
      length: 48
      # Measured on 1,000 test articles, in GPT-2 tokens.
      prompt_tokens: [10, 88, 127, 161, 204, 234, 264, 291, 319, 351, 386, 431, 474, 512, 512, 512, 512, 512, 512, 512, 512]
      target_tokens: [5, 18, 20, 21, 22, 23, 24, 24, 25, 26, 27, 28, 28, 29, 30, 31, 32, 33, 35, 38, 48]
    config:
      rope_base: 100_000
      tokenizer: {levels: [4, 6, 10, 14, 20, 26, 32, 40, 48], cascade_norm: true, cascade_final_norm: true}
      head: tied
      head_bias: false
    settings: {soft: true, frequency_penalty: 2, frequency_deficit: 1, adjacency_penalty: 5}
  ncm-tinystories:
    method: ncm
    weights: random
    task: {kind: synthetic, name: tinystories, vocab_size: 8192, length: 128}
    config:
      rope_base: 100_000
      tokenizer: {levels: [1, 8, 16, 24, 32, 40, 52, 64, 76, 92, 108, 128]}
      head: tied
      head_bias: false
  ncm-lm1b:
    method: ncm
    weights: random
    config:
      tokenizer:
        levels: [1, 8, 16, 24, 32, 40, 52, 64, 76, 92, 108, 128]
        codebook_size: 8192
        level0_sampler: single
        decoder_depth: 4
        decoder_positions: true
      head: shared
      input_conv: true
    settings: {frequency_penalty: 11.5, frequency_deficit: 2, adjacency_penalty: 10}
  ncm-owt:
    method: ncm
    weights: random
    task: {kind: synthetic, name: openwebtext, vocab_size: 50304, length: 1024}
    config:
      depth: 16
      width: 1024
      heads: 16
      rope_base: 100_000
      tokenizer:
        levels: [1, 4, 9, 16, 25, 36, 49, 64, 81, 100, 121, 144, 169, 196, 225, 256,
                 289, 324, 361, 400, 441, 484, 529, 576, 625, 676, 729, 784, 841, 900, 961, 1024]
        codebook_size: 8192
      head: tied
      input_conv: true
  ar-lm1b:
    method: ar
    weights: random
    config: {position_table: true, rope_base: null, qk_norm: false, gelu: tanh, tied_head: true, head_bias: false}
  mdlm-lm1b:
    method: mdlm
    weights: random
    config: &dit
      {condition_width: 128, qk_norm: false, gelu: tanh, attention_bias: false, norm_bias: false, final_norm_bias: false}
    settings: {steps: 128}
  duo-lm1b:
    method: duo
    weights: random
    config: *dit
    settings: {steps: 128}
  fmlm-sudoku:
    method: fmlm
    weights: random
    task: *sudoku
    config: {depth: 8, width: 512, heads: 8}
    settings: {steps: 16}
  e2d2-wmt14:
    method: e2d2
    weights: random
    task: *wmt14
    config: {depth: 32, decoder_depth: 4, width: 512, heads: 8, tied_head: true}
  aurora-xsum:
    method: aurora
    weights: random
    task: *xsum
    settings: {steps: 43, solver: stochastic}
