# Runs a model's collectives on the real network, with timed waits in place of its compute.
# These numbers are about those of ResNet-50 on one GPU. See docs/planning.md.
task: rehearse

rehearse:
  compute_ms: 120 # one worker's step, without any communication
  gradient_mb: 102 # four bytes for each parameter

train:
  batch_size: 64
  max_steps: 23
  warmup_steps: 3
