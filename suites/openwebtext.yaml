description: OpenWebText, packed rows of 1,024 tokens, at the paper's sizes
task:
  kind: texts
  hub: {id: Skylion007/openwebtext, config: plain_text, splits: {train: train}}
  held_out: 100_000
  tokenizer: {hub: openai-community/gpt2}
  length: 1024
  packed: true
  protocol: mdlm
network: {depth: 12, width: 768, heads: 12, rope_base: 100_000}
train: {positions: 126_877_696_000, batch_size: 8, warmup_steps: 1000, final_rate_share: 0.1}
samples: 1024
time_limit: 21_600  # by estimate, 1,024 steps take 20 minutes a pass on an H100, and a warm-up is two passes
models:
  ncm:
    label: NCM
    config:
      tokenizer:
        levels: [1, 4, 9, 16, 25, 36, 49, 64, 81, 100, 121, 144, 169, 196, 225, 256,
                 289, 324, 361, 400, 441, 484, 529, 576, 625, 676, 729, 784, 841, 900, 961, 1024]
        codebook_size: 8192
        budget_share: 0.483
      head: tied
      input_conv: true
  ar:
    label: AR
  mdlm:
    label: MDLM
    settings: {steps: [31, 128, 1024]}
  duo:
    label: DUO
    settings: {steps: [30, 128, 1024]}
  distilled_duo:
    label: Distilled DUO
    settings: {steps: [1, 4, 16]}
  speculative:
    label: Speculative
    config: {draft_depth: 2}
