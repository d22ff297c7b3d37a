description: The demo's models at matched NFE, FLOPs and seconds, with settings that the harness chooses
extends: demo
samples: 256
budgets:
  nfe: [4, 10, 40]
  flops: [1.0e+8, 3.0e+8]
  seconds: [0.002, 0.006]
  samples: 64
  dials: [default, candidates]
models:
  mdlm:
    settings: {steps: 4, order: confidence, temperature: 0}
  duo:
    settings: {steps: 3, temperature: 0}
