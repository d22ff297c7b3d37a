description: Timing alone, of LLaDA-8B's shape with random weights and each cache, beside a Llama of the same shape
task:
  kind: synthetic
  name: llada
  vocab_size: 126464
  prompt_length: 1024  # about that of a GSM8K problem with five examples
  length: 256
network:
  depth: 32
  width: 4096
  heads: 32
  mlp_width: 12288
  norm: rms
  mlp: swiglu
  norm_eps: 1.0e-5
  rope_base: 500_000
  qk_norm: false
  attention_bias: false
  mlp_bias: false
  head_bias: false
batch_sizes: 1
samples: 1
repeats: 3
on_cpu:
  task.prompt_length: 64
  task.length: 64
  network.depth: 1
  network.width: 128
  network.heads: 2
  network.mlp_width: 384
  models.llada.settings.steps: [64, 16]
models:
  llada:
    label: LLaDA
    method: masked_lm
    weights: random
    config: {mask_id: 126336}
    # Random weights are never confident, so fewer steps stand in for a threshold.
    settings: {temperature: 0, block: 32, steps: [256, 64], cache: [null, prefix, dual]}
  llama:
    label: Llama
    method: ar
    weights: random
    config: {continues_prompt: true}
    settings: {temperature: 0}
