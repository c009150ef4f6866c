# A few minutes: one small model of each kind, both CPU back ends, and the main methods.
# Keys up here are the defaults of every case.
config: resnet.yaml
time_limit_s: 300
workers: [2]
backends: [auto]
repeats: 3 # One short launch is too often slow by chance.
tags: { owner: platform }
set:
  train.batch_size: 16
  train.max_steps: 60
  data.synthetic_test_samples: 128

cases:
  - models: [resnet20]
    workers: [1, 2]
    backends: [auto, mpi]
    tags: { family: resnet }
  - models: [preact20]
    tags: { family: preact }
  - models: [stochastic56]
    tags: { family: stochastic }
  - models: [mlp]
    methods: [allreduce, overlap, fp16, powersgd]
    tags: { family: mlp }
