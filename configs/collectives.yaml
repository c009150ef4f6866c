# Times five collectives over sizes and dtypes, and checks their values.
# Read it with `analyzer collectives`.
task: collectives

collectives:
  ops: [all_reduce, all_gather, reduce_scatter, broadcast, all_to_all]
  dtypes: [fp32, fp16]
  min_elements: 1
  max_elements: 1e7 # MLBench goes to 1e8, which takes about 2 GB a worker
  growth: 10
  repeats: 100 # at each size, or as many as fit in seconds_per_size
  seconds_per_size: 0.5
