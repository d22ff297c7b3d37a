description: What guidance and MBR do to the models of the multi30k suite
extends: multi30k
only: [ncm, ar, mdlm, duo]
samples: 500
batch_sizes: 100
repeats: 1
models:
  ncm:
    settings:
      - {soft: true, adjacency_penalty: 5, guidance: [0, 0.5]}
      - {temperature: 0.5, adjacency_penalty: 5, candidates: [1, 4]}
  ar:
    settings: [{temperature: 0, guidance: [0, 0.5]}, {temperature: 0.5, candidates: [1, 4]}]
  mdlm:
    settings:
      - {steps: 4, order: confidence, temperature: 0, guidance: [0, 0.5]}
      - {steps: 4, order: confidence, temperature: 0.5, candidates: [1, 4]}
  duo:
    settings: [{steps: 3, temperature: 0.5, guidance: [0, 0.5]}, {steps: 3, temperature: 0.5, candidates: 4}]
