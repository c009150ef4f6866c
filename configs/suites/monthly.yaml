# Every model and every method. The largest models want GPUs, or hours.
config: resnet.yaml
time_limit_s: 3600
workers: [1, 2]
backends: [auto]
repeats: 3
tags: { owner: platform }
set:
  train.batch_size: 16
  train.max_steps: 20
  data.synthetic_test_samples: 128

cases:
  - models: [resnet18, resnet20, resnet32, resnet44, resnet50, resnet56, resnet101, resnet110, resnet152, resnet1202]
    tags: { family: resnet }
  - models: [preact8, preact14, preact20, preact56, preact110, preact164-basic, preact164, preact1001]
    tags: { family: preact }
  - models: [wrn-40-4, wrn-16-8, wrn-28-10]
    tags: { family: wrn }
  - models: [stochastic56, stochastic56-08, stochastic110, stochastic1202]
    tags: { family: stochastic }
  - models: [resnext29-8-64, resnext29-16-64]
    tags: { family: resnext }
  - models: [densenetbc100, densenetbc190, densenetbc250]
    tags: { family: densenet }
  - models: [resnet9]
    tags: { family: resnet9 }
  - models: [mlp]
    backends: [auto, mpi]
    methods: [allreduce, per_layer, overlap, fp16, bf16, powersgd, topk, signsgd, local_sgd, gossip]
    tags: { family: mlp }
