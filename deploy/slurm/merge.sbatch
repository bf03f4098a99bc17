#!/usr/bin/env bash
# Merges the shards of an array and reports the pending results.
# Usage: sbatch merge.sbatch STORE SHARD_DIRECTORY
#SBATCH --job-name=sbou-merge
#SBATCH --mem=4G
#SBATCH --time=00:30:00
set -euo pipefail

sbou merge "$1" "$2"/*.zarr
sbou status "$1"
