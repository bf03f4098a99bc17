#!/usr/bin/env bash
# Submits an experiment as an array of independent shards, and their merge into NAME.zarr.
# The nodes need no network between them. Run it again to resume.
# Usage: array.sh NAME.toml SHARDS [options of sbatch]
set -euo pipefail
experiment=${1:?experiment file}
shard_count=${2:?number of shards}
shift 2
script_directory=$(dirname "$0")
name=$(basename "$experiment" .toml)

mkdir -p -- "$name.shards"
output=$(sbatch --parsable --array="1-$shard_count" "$@" \
    "$script_directory/shard.sbatch" "$experiment" "$shard_count" "./$name.shards") \
    || { echo "$output" >&2; exit 1; }
# The ID is on a line of its own, because a site's sbatch may also print a banner.
array_job=$(sed -nE 's/^(Submitted batch job )?([0-9]+)(;.*| on cluster .*)?$/\2/p' <<<"$output" | tail -n 1)
if [ -z "$array_job" ]; then
    echo "sbatch printed no job ID, so the merge is not submitted. Its output was: $output" >&2
    exit 1
fi
# afterany: completed results are merged even if a shard reached its time limit.
sbatch --dependency="afterany:$array_job" "$@" \
    "$script_directory/merge.sbatch" "./$name.zarr" "./$name.shards"
