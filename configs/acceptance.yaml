# For a new cluster: each worker's compute alone, every network card between every pair of hosts, and
# a large all-reduce. With NCCL, launch a rank for every GPU.
# Read it with `analyzer links --min-gbps B`.
task: collectives

collectives:
  compute: true
  links: true
  link_mb: 8 # raise it to 256 for links of 100 Gbit/s
  ops: [all_reduce]
  dtypes: [fp32]
  min_elements: 1
  max_elements: 1e7
  growth: 10
