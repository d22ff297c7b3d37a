description: XSum summaries of 48 tokens from articles of 512, at the paper's sizes
task:
  kind: pairs
  hub: {id: EdinburghNLP/xsum}
  source: document
  target: summary
  tokenizer: {hub: openai-community/gpt2}
  prompt_length: 512
  length: 48
  scores: [rouge]
network: {depth: 12, width: 768, heads: 12, rope_base: 100_000}
train: {positions: 32_194_560_000, batch_size: 128, warmup_steps: 1000, final_rate_share: 0.1, prompt_dropout: 0.1,
        stages: {tokenizer: {batch_size: 512, learning_rate: 0.0005}}}
samples: 1024
models:
  ncm:
    label: NCM
    config:
      tokenizer:
        levels: [4, 6, 10, 14, 20, 26, 32, 40, 48]
        cascade_norm: true
        cascade_final_norm: true
        ema_decay: 0.95
        budget_share: 0.733
      head: tied
      head_bias: false
    settings:
      - {soft: true, guidance: [0, 0.5], frequency_penalty: 2, frequency_deficit: 1, adjacency_penalty: 5}
      - {soft: true}
      - {temperature: 0.5, candidates: 16, frequency_penalty: 2, frequency_deficit: 1, adjacency_penalty: 5}
  ar:
    label: AR
    settings: [{temperature: 0, guidance: [0, 0.5]}, {temperature: 0.5, candidates: 16}]
  mdlm:
    label: MDLM
    settings: {steps: [9, 48], order: confidence, temperature: 0, guidance: [0, 0.5]}
  duo:
    label: DUO
    settings: {steps: [8, 128], guidance: [0, 0.5]}
  aurora:
    label: AURORA
    settings: [{steps: [43, 12, 3], solver: stochastic, guidance: [0, 0.5]}, {steps: 3, candidates: 16}]
  speculative:
    label: Speculative
    config: {draft_depth: 2}
    settings: [{temperature: 0, guidance: [0, 0.5]}, {temperature: 0.5, candidates: 16}]
