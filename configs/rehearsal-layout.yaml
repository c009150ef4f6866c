# Runs the collectives of a transformer's layout on the real network, with timed waits in place of its compute.
# `analyzer plan` prints the settings for its fastest layout. See docs/planning.md.
task: rehearse
precision: bf16

rehearse:
  model: llama-tiny # or a Hugging Face config.json
  compute_ms: 100 # the busiest stage's step, without any communication
  # tp, pp, vpp, cp and ep are 1 unless they are set

train:
  batch_size: 1 # a micro-batch
  accumulate: 4 # the micro-batches in a step
  max_steps: 7
  warmup_steps: 2
