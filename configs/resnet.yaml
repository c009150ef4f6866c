# ResNet-20 on the built-in synthetic data: a quick look at scaling, with no dataset.
# Add --data PATH for real images. docs/config.md lists every key.
model: resnet20
backend: auto
device: auto
precision: fp32
seed: 1

train:
  batch_size: 32 # for each worker
  scaling: weak
  epochs: 2
  warmup_steps: 3 # recorded, but left out of steady figures

optimizer:
  name: sgd
  learning_rate: 0.02
  momentum: 0.9
  weight_decay: 1e-4

aggregation:
  method: allreduce
  bucket_mb: 0.25 # for overlap; this model's gradients are 1.1 MB
