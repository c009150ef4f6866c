# nanoGPT's recipe for a CPU: a tiny GPT on Shakespeare's characters, for which it reports a test loss of 1.88.
# Give the text with --data shakespeare.txt; see docs/models.md.
model: gpt-tiny

train:
  sequence_length: 64
  batch_size: 12 # sequences in a step, split among the workers
  scaling: strong
  max_steps: 2000
  evaluate_every_steps: 500

optimizer:
  name: adamw
  learning_rate: 1e-3
  betas: [0.9, 0.99]
  weight_decay: 0.1
  decay: matrices
  clip_norm: 1

schedule:
  name: cosine
  unit: steps
  warmup: 100
  min_rate: 1e-4

aggregation:
  bucket_mb: 0.75 # for overlap; this model's gradients are 3.2 MB
