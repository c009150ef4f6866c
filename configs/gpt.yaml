# A tiny GPT on the built-in synthetic tokens: a quick look at a transformer's scaling, with no dataset.
# Add --data PATH for a text file or a folder of tokens. docs/models.md has the models.
model: gpt-tiny

data:
  synthetic_train_samples: 1536 # sequences; 16 steps an epoch on 8 workers
  synthetic_test_samples: 48

train:
  sequence_length: 64
  batch_size: 12 # sequences for each worker
  scaling: weak
  epochs: 1
  warmup_steps: 3 # recorded, but left out of steady figures

optimizer:
  name: adamw
  learning_rate: 1e-3
  betas: [0.9, 0.99]
  weight_decay: 0.1
  decay: matrices # not the norms' weights and the biases
  clip_norm: 1

aggregation:
  method: allreduce
  bucket_mb: 0.75 # for overlap; this model's gradients are 3.2 MB
