description: WMT14 German to English, 64 tokens from 96, at the paper's sizes
task:
  kind: pairs
  hub: {id: wmt/wmt14, config: de-en}
  source: de
  target: en
  tokenizer: {hub: Qwen/Qwen3-0.6B, eos: <|im_end|>, pad: <|endoftext|>}
  prompt_length: 96
  length: 64
network: {depth: 12, width: 768, heads: 12, rope_base: 100_000}
train: {positions: 35_389_440_000, batch_size: 128, warmup_steps: 1000, final_rate_share: 0.1, prompt_dropout: 0.1,
        stages: {tokenizer: {learning_rate: 0.0005}}}
samples: 1024
models:
  ncm:
    label: NCM
    config:
      tokenizer:
        levels: [1, 4, 8, 14, 20, 26, 32, 40, 48, 56, 64]
        cascade_norm: true
        cascade_final_norm: true
        ema_decay: 0.95
        budget_share: 0.444
      level0: prompt
      head_bias: false
    settings: [{soft: true, guidance: [0, 1]}, {temperature: 0.5, candidates: 12}]
  ar:
    label: AR
    settings: [{temperature: 0, guidance: [0, 1]}, {temperature: 0.5, candidates: 12}]
  mdlm:
    label: MDLM
    settings: {steps: [11, 64], order: confidence, temperature: 0, guidance: [0, 1]}
  duo:
    label: DUO
    settings: {steps: [10, 128], guidance: [0, 1]}
  e2d2:
    label: E2D2
    config: {depth: 32, decoder_depth: 4, width: 512, heads: 8, tied_head: true}
    settings: [{steps: [4, 2, 1], guidance: [0, 1]}, {temperature: 0.5, candidates: 12}]
  speculative:
    label: Speculative
    config: {draft_depth: 2}
    settings: [{temperature: 0, guidance: [0, 1]}, {temperature: 0.5, candidates: 12}]
