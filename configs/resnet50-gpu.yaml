# ResNet-50 in bf16, sized to keep a large GPU busy. It is far too slow for a CPU.
# docs/figures.md has its speed on an H100.
model: resnet50
precision: bf16

data:
  synthetic_train_samples: 131072 # 16 steps an epoch on 8 workers; raise it for more

train:
  batch_size: 1024 # for each worker; about 14 GB of GPU memory
  scaling: weak
  epochs: 1000
  max_steps: 1000
  evaluate_every: 1000
  warmup_steps: 20 # cuDNN chooses its kernels in these

optimizer:
  name: sgd
  learning_rate: 0.02
  momentum: 0.9
  weight_decay: 1e-4

aggregation:
  method: overlap
  bucket_mb: 25 # this model's gradients are 94 MB
