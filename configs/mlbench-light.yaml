# MLBench task 1a with its light goal: ResNet-20 to 70% on CIFAR-10. Give the dataset with --data.
model: resnet20

train:
  batch_size: 128 # for each worker
  epochs: 164
  target_accuracy: 70

optimizer:
  learning_rate: 0.02
  momentum: 0.9
  weight_decay: 1e-4

schedule:
  # From 0.02 to 0.02 N over floor(log2 N) epochs, then halved whenever the test loss stalls.
  name: plateau
  scale_by_workers: true
  warmup_per_doubling: 1
  factor: 0.5
  patience: 1
  threshold: 0.01
  min_rate: 0.02
