description: German to English image captions, on small models that train on one CPU core
task:
  kind: pairs
  hub: {id: bentrevett/multi30k, splits: {train: train, test: validation}}
  files: {train: train, test: val}
  held_out: 1000
  source: de
  target: en
  tokenizer: {bpe: 4096}
  prompt_length: 48
  length: 28
  scores: [bleu, chrf]
network: {depth: 4, width: 192, heads: 4, position_table: true}
train:
  positions: 8_000_000
  batch_size: 64
  optimizer: muon
  learning_rate: 0.004
  weight_decay: 0.1
  decay_share: 0.6
  prompt_dropout: 0.1
  stages:
    tokenizer: {batch_size: 32, learning_rate: 0.01}
    distillation: {learning_rate: 0.0005}
    autoencoder: {batch_size: 32, learning_rate: 0.01}
batch_sizes: 32
repeats: 3
# Choose among settings on the pairs held out of train, with --set split=validation.
models:
  ncm:
    label: NCM
    config:
      tokenizer:
        levels: [2, 7, 14, 28]
        codebook_size: [16, 16, 16, 4096]
        encoder_positions: false
        latent_width: 64
        decoder_heads: 2
        ema_decay: 0.95
        budget_share: 0.1
      head: tied
      prompt_table: true
      corruption: [0.5, 0.5]
      drafts: 0.8
    settings: {soft: true, revisions: [0, 2, 4]}
    searched: {tune: {runs: 4, positions: 1_137_920, saved: 144_384}, elsewhere: {runs: 6, positions: 12_000_000}}
  ar:
    label: AR
    train: {learning_rate: 0.00669}
    config: {tied_head: true, dropout: 0.1}
    # A trial of less than one pass over the data cannot judge dropout, which the default space holds.
    search_space: &rates {train.learning_rate: {times: [0.25, 4]}}
    settings: {temperature: 0}
    searched: {tune: &one_stopped {runs: 4, positions: 1_141_504, saved: 140_800}}
  mdlm:
    label: MDLM
    config: {tied_head: true}
    search_space: *rates
    settings: {steps: [2, 4, 12], order: confidence, temperature: 0}
    searched: {tune: *one_stopped}
  duo:
    label: DUO
    config: {tied_head: true, condition_width: 32}
    search_space: *rates
    settings: {steps: [3, 11], temperature: 0.5}
    searched: {tune: &none_stopped {runs: 4, positions: 1_283_072}}
  speculative:
    label: Speculative
    train: {learning_rate: 0.00669}
    config: {tied_head: true, dropout: 0.1}
    search_space: *rates
    settings: {temperature: 0, lookahead: 1}
    searched: {tune: *one_stopped}
  distilled_duo:
    label: Distilled DUO
    config: {tied_head: true, condition_width: 32, distillation_share: 0.1, first_gap: 0.015625}
    settings: {steps: [2, 4], temperature: 0.5, distilled: [true, false]}
    searched: {tune: {runs: 4, positions: 999_936, saved: 281_600}}
  e2d2:
    label: E2D2
    config: {tied_head: true, decoder_depth: 1}
    search_space: *rates
    settings: {steps: [1, 4]}
    searched: {tune: *none_stopped}
  fmlm:
    label: FMLM
    config: {tied_head: true, condition_width: 32}
    settings: {steps: [4, 12], noise_scale: [0, 1]}
    searched:
      tune: *one_stopped
      by_hand: {runs: 1, positions: 7_060_000}
      elsewhere: {runs: 2, positions: 3_200_000}
  aurora:
    label: AURORA
    config:
      condition_width: 32
      block: 4
      input_rank: 64
      consistency_weight: 0
      autoencoder: {depth: 1, budget_share: 0.05}
    settings: [{steps: [1, 4, 16], temperature: 0}, {steps: [1, 4], temperature: 1}]
    searched: {tune: *none_stopped, elsewhere: {runs: 2, positions: 3_600_000}}
  lcm_base:
    label: LCM Base
    # The other four drop their context themselves. With one recipe, all five have the same autoencoder.
    train: &own_dropout {prompt_dropout: 0}
    config: &concepts {autoencoder: {segment: 2, budget_share: 0.07}, concept_positions: span}
    settings: {stop: token, reencode: true}
  lcm_one_tower:
    label: LCM One-Tower
    train: *own_dropout
    config: &diffusion
      <<: &denoiser {<<: *concepts, condition_width: 32, context_dropout: 0.1}
      skip: true
      schedule: {kind: sigmoid, delta: -3}
    settings: &solved [{steps: 1, guidance: 0, stop: token}, {steps: 4, stop: token}]
    searched: {by_hand: {runs: 3, positions: 2_540_000}}
  lcm_two_tower:
    label: LCM Two-Tower
    train: *own_dropout
    config: {<<: *diffusion, context_depth: 3, denoiser_positions: true, latest_state: true, noisy_copies: 2}
    settings: *solved
  lcm_quant_d:
    method: lcm_quant
    label: LCM Quant-d
    train: *own_dropout
    config: &quantized {<<: *denoiser, quantizer: {codebooks: 16, size: 256, budget_share: 0.02}}
    settings: {steps: 16, top_k: 1, guidance: 1, stop: token}
  lcm_quant_c:
    method: lcm_quant
    label: LCM Quant-c
    train: *own_dropout
    config: {<<: *quantized, target: continuous, skip: true}
    settings: {steps: 16, top_k: 1, guidance: 2, stop: token}
