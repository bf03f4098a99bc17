#!/usr/bin/env bash
# One task of the array that array.sh submits.
# Usage: sbatch --array=1-SHARDS shard.sbatch EXPERIMENT SHARDS SHARD_DIRECTORY
#SBATCH --job-name=sbou-shard
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=1G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

exec sbou run "$1" --shard "$SLURM_ARRAY_TASK_ID/$2" --store "$3/$SLURM_ARRAY_TASK_ID.zarr" \
    --workers "$SLURM_CPUS_PER_TASK"
