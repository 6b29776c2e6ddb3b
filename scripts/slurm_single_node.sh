#!/usr/bin/env bash
# Runs a command with a one-node SLURM cluster on this machine, then stops the cluster:
#     sudo scripts/slurm_single_node.sh .venv/bin/python -m pytest -m slurm
# Needs root, and Debian's slurm-wlm, munge and iproute2. The cluster lives in a temporary folder
# and in a network namespace of its own, where there is only loopback.
set -euo pipefail

if [ -z "${WDRO_BENCH_SLURM_NAMESPACE:-}" ]; then
  WDRO_BENCH_SLURM_NAMESPACE=1 exec unshare --net "$0" "$@"
fi
ip link set lo up
# getaddrinfo hides IPv4 answers from a machine whose only address is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

state=$(mktemp -d)
chmod 755 "$state"
host=$(hostname -s)
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MaxArraySize=2
KillWait=5
ReturnToService=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=32000
PartitionName=test Nodes=ALL Default=YES
PartitionName=hidden Nodes=ALL Hidden=YES
CONF

stop() {
  scancel --user="$(id -un)" || true
  for _ in $(seq 10); do [ -z "$(squeue --all --noheader)" ] || sleep 1; done
  # On SIGTERM slurmd can wait for ever on a job that it has lost track of.
  kill -KILL $(jobs -p) 2>/dev/null || true
  wait 2>/dev/null
  rm -rf "$state"
}
trap stop EXIT

mungekey --create --keyfile="$state/munge.key"
munged --foreground --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munged.pid" --seed-file="$state/munged.seed" 2>"$state/munged.log" &
until [ -S "$state/munge.socket" ]; do kill -0 $!; sleep 0.1; done
slurmctld -D >/dev/null 2>&1 &
slurmd -D >/dev/null 2>&1 &
for _ in $(seq 30); do
  if [ "$(sinfo --noheader --partition=test --format=%T 2>/dev/null)" = idle ]; then
    WDRO_BENCH_TEST_SLURM=1 "$@"
    exit
  fi
  sleep 1
done
echo "SLURM did not start:" >&2
tail "$state"/*.log >&2
exit 1
