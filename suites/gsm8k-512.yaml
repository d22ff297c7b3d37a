description: GSM8K with Fast-dLLM's samplers, at 512 new tokens
extends: gsm8k
task: {length: 512}
models:
  dream:
    settings:
      - {order: entropy, temperature: 0}
      - {order: entropy, temperature: 0, block: 32, cache: prefix}
      - {order: confidence, temperature: 0, threshold: 0.9, steps: 16}
      - {order: confidence, temperature: 0, threshold: 0.9, block: 32, cache: prefix}
claims:
  source: Fast-dLLM (arXiv 2505.22618), whose accuracy is taken to be by the flexible pattern
  device: A100
  batch_size: 1
  rows:
    - {measure: exact, of: &llada_plain {model: llada, settings: {cache: null, threshold: null}}, published: 77.5}
    - {measure: tokens_per_second, of: *llada_plain, published: 3.2}
    - {measure: exact, of: &llada_cache {model: llada, settings: {cache: prefix, threshold: null}}, published: 77.0}
    - {measure: tokens_per_second, of: *llada_cache, published: 10.4}
    - {measure: exact, of: &llada_threshold {model: llada, settings: {cache: null, threshold: 0.9}}, published: 77.6}
    - {measure: tokens_per_second, of: *llada_threshold, published: 18.6}
    - {measure: exact, of: &llada_both {model: llada, settings: {cache: prefix, threshold: 0.9}}, published: 77.2}
    - {measure: tokens_per_second, of: *llada_both, published: 35.3}
    - {measure: speed_up, of: *llada_both, over: *llada_plain, published: 11.0,
       note: &ratio "The ratio of the published tokens a second."}
    - {measure: exact, of: &dream_plain {model: dream, settings: {cache: null, threshold: null}}, published: 76.0}
    - {measure: tokens_per_second, of: *dream_plain, published: 7.7}
    - {measure: exact, of: &dream_cache {model: dream, settings: {cache: prefix, threshold: null}}, published: 74.3}
    - {measure: tokens_per_second, of: *dream_cache, published: 25.6}
    - {measure: exact, of: &dream_threshold {model: dream, settings: {cache: null, threshold: 0.9}}, published: 73.4}
    - {measure: tokens_per_second, of: *dream_threshold, published: 14.6}
    - {measure: exact, of: &dream_both {model: dream, settings: {cache: prefix, threshold: 0.9}}, published: 74.0}
    - {measure: tokens_per_second, of: *dream_both, published: 42.9}
    - {measure: speed_up, of: *dream_both, over: *dream_plain, published: 5.6,
       note: *ratio}
