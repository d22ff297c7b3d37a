description: LM1B, packed rows of 128 tokens, at the paper's sizes
task:
  kind: texts
  hub: {id: dvruette/lm1b, splits: {train: train, test: test}}
  tokenizer: {hub: google-bert/bert-base-uncased, eos: "[CLS]", pad: "[PAD]"}
  length: 128
  packed: true
  protocol: mdlm
network: {depth: 12, width: 768, heads: 12}
train: {positions: 13_369_344_000, batch_size: 128, warmup_steps: 1000, final_rate_share: 0.1}
samples: 1024
models:
  ncm:
    label: NCM
    config:
      tokenizer:
        levels: [1, 8, 16, 24, 32, 40, 52, 64, 76, 92, 108, 128]
        codebook_size: 8192
        encoder_positions: false
        encoder_norm_groups: 4
        level0_sampler: single
        decoder_depth: 4
        decoder_positions: true
        budget_share: 0.51
      head: shared
      input_conv: true
    settings: [{frequency_penalty: 11.5, frequency_deficit: 2, adjacency_penalty: 10}, {}]
  ar:
    label: AR
  mdlm:
    label: MDLM
    settings: {steps: [11, 128, 1024]}
  duo:
    label: DUO
    settings: {steps: [10, 128, 1024]}
  distilled_duo:
    label: Distilled DUO
    settings: {steps: [1, 4, 16]}
  speculative:
    label: Speculative
    config: {draft_depth: 2}
