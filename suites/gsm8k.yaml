description: GSM8K by lm-evaluation-harness's protocol, with Fast-dLLM's samplers on LLaDA and Dream
task:
  kind: pairs
  hub: {id: openai/gsm8k, config: main}
  files: {train: train, test: test}
  source: question
  target: answer
  template: "Question: {source}\nAnswer:"
  shots: 5
  chat: true
  stop: ["Question:", "</s>", "<|im_end|>"]
  scores: [exact]
  answer: {pattern: '(-?[$0-9.,]{2,})|(-?[0-9]+)', match: last, ignore: &ignored [',', '\$', '\.$']}
  strict_answer: {pattern: '#### (\-?[0-9\.\,]+)', match: first, ignore: *ignored}
  prompt_length: 1792
  length: 256
batch_sizes: 1
repeats: 1
search: false
time_limit: 172_800  # at the published speeds, one pass of a baseline over all problems takes half a day
on_cpu: {samples: 1}
models:
  llada:
    label: LLaDA-8B-Instruct
    method: masked_lm
    weights: {hub: GSAI-ML/LLaDA-8B-Instruct}
    settings:
      - &llada {order: confidence, temperature: 0, block: 32}
      - {<<: *llada, cache: prefix}
      - {<<: *llada, threshold: 0.9}
      - {<<: *llada, threshold: 0.9, cache: prefix}
  dream:
    label: Dream-7B-Base
    method: masked_lm
    weights: {hub: Dream-org/Dream-v0-Base-7B}
    chat: "{{ bos_token }}{{ messages[0].content }}"  # a base model, which gets a BOS and no chat
    settings:
      - {order: entropy, temperature: 0}
      - {order: entropy, temperature: 0, block: 32, cache: prefix}
      - {order: confidence, temperature: 0, threshold: 0.9, steps: 8}
      - {order: confidence, temperature: 0, threshold: 0.9, block: 32, cache: prefix}
claims:
  source: Fast-dLLM (arXiv 2505.22618), whose accuracy is taken to be by the flexible pattern
  device: A100
  batch_size: 1
  rows:
    - {measure: exact, of: &llada_plain {model: llada, settings: {cache: null, threshold: null}}, published: 79.3}
    - {measure: tokens_per_second, of: *llada_plain, published: 6.7}
    - {measure: exact, of: &llada_cache {model: llada, settings: {cache: prefix, threshold: null}}, published: 79.5}
    - {measure: tokens_per_second, of: *llada_cache, published: 21.2}
    - {measure: exact, of: &llada_threshold {model: llada, settings: {cache: null, threshold: 0.9}}, published: 79.2}
    - {measure: tokens_per_second, of: *llada_threshold, published: 16.5}
    - {measure: exact, of: &llada_both {model: llada, settings: {cache: prefix, threshold: 0.9}}, published: 78.5}
    - {measure: tokens_per_second, of: *llada_both, published: 54.4}
    - {measure: speed_up, of: *llada_both, over: *llada_plain, published: 8.1,
       note: &ratio "The ratio of the published tokens a second."}
    - {measure: exact, of: &dream_plain {model: dream, settings: {cache: null, threshold: null}}, published: 75.0}
    - {measure: tokens_per_second, of: *dream_plain, published: 9.1}
    - {measure: exact, of: &dream_cache {model: dream, settings: {cache: prefix, threshold: null}}, published: 74.3}
    - {measure: tokens_per_second, of: *dream_cache, published: 32.5}
    - {measure: exact, of: &dream_threshold {model: dream, settings: {cache: null, threshold: 0.9}}, published: 74.2}
    - {measure: tokens_per_second, of: *dream_threshold, published: 14.2}
    - {measure: exact, of: &dream_both {model: dream, settings: {cache: prefix, threshold: 0.9}}, published: 74.8}
    - {measure: tokens_per_second, of: *dream_both, published: 48.2}
    - {measure: speed_up, of: *dream_both, over: *dream_plain, published: 5.3,
       note: *ratio}
