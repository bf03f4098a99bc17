#!/usr/bin/env bash
# The driver as a small, long job that submits the workers' jobs. Submit it again to resume.
# Usage: sbatch driver.sbatch EXPERIMENT CLUSTER_FILE [options of sbou run]
#SBATCH --job-name=sbou-driver
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

# With exec, the warning signal reaches sbou, which saves its results and cancels its jobs.
exec sbou run "${1:?experiment file}" --cluster "${2:?cluster file}" "${@:3}"
