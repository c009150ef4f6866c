# A small MLP with many parameters: bound by communication, and quick on a CPU.
model: mlp

train:
  batch_size: 64
  epochs: 2

optimizer:
  learning_rate: 0.01

aggregation:
  method: allreduce
  bucket_mb: 1
