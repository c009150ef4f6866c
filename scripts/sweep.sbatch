#!/usr/bin/env bash
#SBATCH --job-name=lockstep
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --time=01:00:00
#
# Sweeps 1, 2, 4, ... nodes within one allocation, with one worker for each task of a node.
# From the checkout, or anywhere once Lockstep is installed:
#
#   sbatch --nodes=8 --ntasks-per-node=4 --gpus-per-node=4 scripts/sweep.sbatch --config resnet.yaml
#
# Its arguments go to the sweep. Submitted again with the same --output, it skips what has finished.
set -euo pipefail

per_node=${SLURM_NTASKS_PER_NODE:-1}
workers=1
for ((nodes = 1; ; nodes *= 2)); do
  ((nodes < SLURM_JOB_NUM_NODES)) || nodes=$SLURM_JOB_NUM_NODES
  ((nodes * per_node == 1)) || workers+=,$((nodes * per_node))
  ((nodes < SLURM_JOB_NUM_NODES)) || break
done

sweep=$(type -P lockstep-sweep || echo scripts/sweep)
exec "$sweep" --workers "$workers" --set "threads=${SLURM_CPUS_PER_TASK:-1}" "$@" --launcher slurm
