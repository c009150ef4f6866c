# DAWNBench's ResNet-9 recipe: 94% on CIFAR-10 in 24 epochs, for a GPU. Give the dataset with --data.
# Published: 74 s on one V100. Set cost_per_hour to get the cost too.
model: resnet9
precision: fp16

train:
  batch_size: 512
  scaling: strong
  epochs: 24
  target_accuracy: 94

augment:
  pad_mode: reflect
  cutout: 8

optimizer:
  learning_rate: 0.4
  momentum: 0.9
  nesterov: true
  weight_decay: 5e-4

schedule:
  # From 0 up to the full rate at epoch 5, and back to 0.
  name: piecewise_linear
  milestones: [0, 5, 24]
  multipliers: [0, 1, 0]
