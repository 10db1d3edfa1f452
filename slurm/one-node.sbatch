#!/bin/bash
# A sweep on one node. It takes the arguments of `sweep run`; see docs/clusters.md.
#   . .venv/bin/activate
#   sbatch slurm/one-node.sbatch metenet-cifar10
# Options before the script's name override those below. Submit it again to resume.

#SBATCH --job-name=sweep
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
# Several trials share a GPU, and each needs a core. SLURM's default is one core in all.
#SBATCH --cpus-per-gpu=4
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
# Stop cleanly a minute before the time limit. After a preemption, resume and keep the log.
#SBATCH --signal=B:TERM@60
#SBATCH --requeue
#SBATCH --open-mode=append

if ! command -v sweep >/dev/null; then
  echo "sweep is not on the PATH. Activate its environment, then run sbatch again." >&2
  exit 2
fi
exec python -P -m orchestrator.execution.slurm_job "$@"
