# GPT-2 (124M) in bf16 on its own sequence length of 1,024, sized to keep a large GPU busy. It is far too slow for a CPU.
# Add --data FOLDER for real tokens, or --set sharding.mode=full for FSDP's traffic. See docs/models.md.
model: gpt2 # on a GPU, its 50,257 logits are padded to 50,304
precision: bf16

data:
  synthetic_train_samples: 262144 # sequences; they take no memory
  synthetic_test_samples: 256

train:
  batch_size: 16 # sequences for each worker; about 10 GB of GPU memory
  scaling: weak
  max_steps: 500
  warmup_steps: 10

optimizer:
  name: adamw
  learning_rate: 6e-4
  betas: [0.9, 0.95]
  weight_decay: 0.1
  decay: matrices
  clip_norm: 1

schedule:
  name: cosine
  unit: steps
  warmup: 50
  min_rate: 6e-5

aggregation:
  method: overlap
  bucket_mb: 25 # this model's gradients are 498 MB
