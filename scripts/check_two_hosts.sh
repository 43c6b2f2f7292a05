#!/usr/bin/env bash
# Trains the quickstart across two network namespaces, as on two machines: under MXNet's DMLC_* variables, and then
# as srun would start it on Debian. It needs root and iproute2. Usage: scripts/check_two_hosts.sh [PYTHON [BACKEND]]
set -euo pipefail
python=$(command -v "${1:-python3}")
scratch=$(mktemp -d)
trap 'ip netns del mxtrain1; ip netns del mxtrain2; rm -rf "$scratch"' EXIT
cd "$scratch"

ip netns add mxtrain1
ip netns add mxtrain2
ip link add link1 netns mxtrain1 type veth peer name link2 netns mxtrain2
for host in 1 2; do
  ip -n mxtrain$host address add 10.77.0.$host/24 dev link$host
  ip -n mxtrain$host link set link$host up
  ip -n mxtrain$host link set lo up
done

export OMP_NUM_THREADS=1
backend=${2:-mxnet}
processes=()

start() { # HOST FOLDER VARIABLE=VALUE...; each host gets its own /etc/hosts
  ip netns exec "mxtrain$1" sh -c 'mount --bind "$0" /etc/hosts && exec "$@"' "hosts$1" env "${@:3}" \
    timeout -s KILL 600 "$python" -m trainer --config quickstart.yaml --backend "$backend" --epochs 1 --run-dir "$2" &
  processes+=($!)
}

finish() {
  for process in "${processes[@]}"; do wait "$process"; done
  processes=()
  grep -q '"samples": 1000' "$1/metrics.jsonl"
}

printf '127.0.0.1 localhost\n127.0.1.1 node1\n10.77.0.2 node2\n' > hosts1
printf '127.0.0.1 localhost\n127.0.1.1 node2\n10.77.0.1 node1\n' > hosts2

if [ "$backend" = mxnet ]; then
  for place in 1:scheduler 1:server 1:worker 2:worker; do
    start "${place%:*}" by-hand DMLC_ROLE="${place#*:}" DMLC_INTERFACE="link${place%:*}" \
      DMLC_PS_ROOT_URI=node1 DMLC_PS_ROOT_PORT=9091 DMLC_NUM_WORKER=2 DMLC_NUM_SERVER=1
  done
  finish by-hand
fi

printf '#!/bin/sh\necho node1; echo node2\n' > scontrol
chmod +x scontrol
for host in 1 2; do
  start $host slurm PATH="$scratch:$PATH" SLURM_JOB_ID=7 SLURM_STEP_ID=1 SLURM_STEP_NODELIST='node[1-2]' \
    SLURM_STEP_NUM_NODES=2 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=$((host - 1)) SLURM_LOCALID=0
done
finish slurm
echo "Two hosts trained one run."
