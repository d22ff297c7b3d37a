description: The three released sizes of NCM on LM1B, each with its own released settings
extends: lm1b
only: [small, medium, large]
on_cpu: {samples: 1, batch_sizes: 1, repeats: 1}
models:
  small:
    method: ncm
    label: NCM small
    weights: {hub: hazyresearch/ncm-checkpoints, subfolder: lm1b/small}
    config: &shape
      tokenizer:
        levels: [1, 8, 16, 24, 32, 40, 52, 64, 76, 92, 108, 128]
        codebook_size: 8192
        encoder_positions: false
        encoder_norm_groups: 4
        level0_sampler: single
        decoder_depth: 4
        decoder_positions: true
      head: shared
      input_conv: true
  medium:
    method: ncm
    label: NCM medium
    weights: {hub: hazyresearch/ncm-checkpoints, subfolder: lm1b/medium}
    config: {<<: *shape, depth: 24, width: 1024, heads: 16}
  large:
    method: ncm
    label: NCM large
    weights: {hub: hazyresearch/ncm-checkpoints, subfolder: lm1b/large}
    config: {<<: *shape, depth: 36, width: 1280, heads: 20}
ablations:
  Generator parameters: {97M: small, 317M: medium, 725M: large}
claims:
  source: the README of the NCM paper's authors
  rows:
    - {measure: gen_ppl, of: small, published: 94.76}
    - {measure: entropy, of: small, published: 4.32}
    - {measure: gen_ppl, of: medium, published: 91.30}
    - {measure: entropy, of: medium, published: 4.35}
    - {measure: gen_ppl, of: large, published: 83.27}
    - {measure: entropy, of: large, published: 4.35}
