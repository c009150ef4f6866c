# For a new or repaired cluster: every worker, every network card, and an all-reduce of all hosts.
# With NCCL, launch a rank for every GPU. `analyzer links results/acceptance` gives the verdict.
task: collectives

collectives:
  compute: true
  # soak_s: 3600 # 60 by default on GPUs; a fault of cooling can take much longer to show
  links: true
  link_mb: 8 # the first size; the message grows until its rate is level
  # all_pairs: true # by default a host meets at most 8 others
  ops: [all_reduce]
  dtypes: [fp32]
  min_elements: 1
  max_elements: 1e7
  growth: 10
