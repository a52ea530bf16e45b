#!/bin/bash
# Runs a spec on a Ray cluster over the job's nodes, which need no internet. See "On Slurm" in clusters.md.
#
#     sbatch slurm.sbatch SPEC [KEY=VALUE ...]
#
#SBATCH --job-name=sentlab
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export HF_HUB_OFFLINE=1 MLFLOW_DISABLE_TELEMETRY=true RAY_USAGE_STATS_ENABLED=0

# Other users can reach Ray's ports. The token stays in the environment, as they could read it in a command line.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token

# Another job may have a Ray on the same node, so no port is fixed.
host=$(python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$SLURMD_NODENAME")
free_port() { python -c 'import socket, sys; print(socket.create_server((sys.argv[1], 0)).getsockname()[1])' "$host"; }
port=$(free_port)
start=(ray start --block --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)

# A head probes the clouds' metadata addresses, unless this file is in its home folder.
head_home=$(mktemp -d)
echo '{}' > "$head_home/ray_bootstrap_config.yaml"
trap 'kill $(jobs -p) 2> /dev/null || true; wait; rm -rf "$head_home"' EXIT

# The head takes no work, so all trials run under your own home folder, where the downloaded models are.
HOME=$head_home "${start[@]}" --head --node-ip-address="$host" --port="$port" --num-cpus=0 --num-gpus=0 \
  --include-dashboard=false --ray-client-server-port="$(free_port)" &
export RAY_ADDRESS=$host:$port

wait_for_nodes() {
  timeout 300 python -c '
import sys, time, ray
ray.init(logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)
' "$1" || { echo "Ray's nodes did not come up. The lines above may say why." >&2; exit 1; }
}

# Ray gives a node 15 seconds to load its modules, which is too few for a first read from a busy file system.
patiently() {
  trap 'kill $! 2> /dev/null; wait; exit' TERM
  for _ in 1 2 3; do
    "$@" &
    wait $! && return
  done
}
export -f patiently

wait_for_nodes 1
srun --ntasks="$SLURM_JOB_NUM_NODES" --cpus-per-task="$SLURM_CPUS_PER_TASK" --export=ALL \
  bash -c 'patiently "$@"' bash "${start[@]}" --address="$RAY_ADDRESS" --num-cpus="$SLURM_CPUS_PER_TASK" &
wait_for_nodes $((SLURM_JOB_NUM_NODES + 1)) # a run takes its resources from the nodes that it finds

sentlab run "$@" &
run=$!
out_of_time=false
trap 'out_of_time=true; kill -TERM "$run" || true' USR1
status=0
wait "$run" || status=$?
if $out_of_time; then
  status=0
  wait "$run" || status=$? # the signal cut the first wait short
  # A run that ended by itself, with 0 to 3, stays ended: it would fail again, or spend its budget again.
  if ((status > 128)); then
    scontrol requeue "$SLURM_JOB_ID"
  fi
fi
exit "$status"
