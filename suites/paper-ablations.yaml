description: The paper's ablations on TinyStories. No weights were released for them, so they must be trained first.
extends: tinystories
only: [base, two-level, block-causal, levels-4, levels-8, levels-16, levels-32, exponential, quadratic, cosine, linear,
       square-root, logarithmic, no-corruption, low-corruption, high-corruption]
on_cpu: {samples: 2, batch_sizes: 2, repeats: 1}
# The paper's kinds of variant. The numbers of levels between 4 and 32, and the corruption rates, are our own.
models:
  base:
    method: ncm
    config: &base
      tokenizer: {levels: [1, 8, 16, 24, 32, 40, 52, 64, 76, 92, 108, 128], ema_decay: 0.95, budget_share: 0.545}
      head: tied
      head_bias: false
      corruption: [0.9, 0.1]
  two-level: {method: ncm, config: {<<: *base, attention: two_level}}
  block-causal: {method: ncm, config: {<<: *base, attention: block_causal}}
  linear:
    method: ncm
    config: {<<: *base, tokenizer: &linear {levels: [1, 128], level_count: 12, ema_decay: 0.95, budget_share: 0.545}}
  levels-4: {method: ncm, config: {<<: *base, tokenizer: {<<: *linear, level_count: 4}}}
  levels-8: {method: ncm, config: {<<: *base, tokenizer: {<<: *linear, level_count: 8}}}
  levels-16: {method: ncm, config: {<<: *base, tokenizer: {<<: *linear, level_count: 16}}}
  levels-32: {method: ncm, config: {<<: *base, tokenizer: {<<: *linear, level_count: 32}}}
  exponential: {method: ncm, config: {<<: *base, tokenizer: {<<: *linear, level_schedule: exponential}}}
  quadratic: {method: ncm, config: {<<: *base, tokenizer: {<<: *linear, level_schedule: quadratic}}}
  cosine: {method: ncm, config: {<<: *base, tokenizer: {<<: *linear, level_schedule: cosine}}}
  square-root: {method: ncm, config: {<<: *base, tokenizer: {<<: *linear, level_schedule: square_root}}}
  logarithmic: {method: ncm, config: {<<: *base, tokenizer: {<<: *linear, level_schedule: logarithmic}}}
  no-corruption: {method: ncm, config: {<<: *base, corruption: [0, 0]}}
  low-corruption: {method: ncm, config: {<<: *base, corruption: [0.45, 0.05]}}
  high-corruption: {method: ncm, config: {<<: *base, corruption: [0.95, 0.55]}}
ablations:
  Attention: {block-causal: block-causal, two-level: two-level, block-diagonal: base}
  Number of levels: {4: levels-4, 8: levels-8, 12: linear, 16: levels-16, 32: levels-32}
  Level schedule:
    {exponential: exponential, quadratic: quadratic, cosine: cosine, linear: linear, square root: square-root,
     logarithmic: logarithmic}
  Mean corruption rate: {0: no-corruption, 0.25: low-corruption, 0.5: base, 0.75: high-corruption}
claims:
  source: the NCM paper (arXiv 2610.14162), by way of summaries of it
  rows:
    - {measure: gen_ppl, of: block-causal, published: 19.63}
    - {measure: gen_ppl, of: two-level, published: 17.84}
    - {measure: gen_ppl, of: base, published: 15.41}
    - {measure: speed_up, of: base, over: block-causal, published: 1.40, note: "The paper's 7.90 s over its 5.65 s."}
    - {measure: speed_up, of: base, over: two-level, published: 1.21, note: "The paper's 6.83 s over its 5.65 s."}
