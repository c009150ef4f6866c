# He et al. (2016): ResNet-20 for 64,000 steps on CIFAR-10. Give the dataset with --data.
# Published: 91.25%.
model: resnet20

train:
  batch_size: 128
  scaling: strong # the batch is global, and the workers split it
  max_steps: 64000

optimizer:
  learning_rate: 0.1
  momentum: 0.9
  weight_decay: 1e-4

schedule:
  name: steps
  unit: steps
  milestones: [32000, 48000]
  factor: 0.1

checkpoint:
  every_epochs: 10
