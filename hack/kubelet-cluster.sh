#!/usr/bin/env bash
# A test cluster with real kubelets and containers, and no Docker: two nodes with pretend GPUs, MLflow, S3,
# the stand-in for Kubeflow's controller, and the operator installed by Helm. Needs root and cgroup v1.
#
#   kubelet-cluster.sh up DIR            DIR is a new folder with a short path; DIR/env then holds shell exports
#   kubelet-cluster.sh down DIR
#   kubelet-cluster.sh exec DIR CMD...   run CMD on node-1
#   kubelet-cluster.sh with CMD...       run CMD with TRAININGRUN_TEST_CLUSTER naming a cluster of its own
#
# Every component shares one administrator's token, so it is for tests only.
set -euo pipefail
ROOT=$(realpath "$(dirname "$0")/..")
HERE=$ROOT/hack/kubelet PYTHON=$ROOT/.venv/bin/python
# shellcheck source=hack/kubelet/common.sh
. "$HERE/common.sh"

fail() { echo "$*" >&2; exit 1; }
step() { printf '[%3ds] %s\n' "$SECONDS" "$*"; }

check_machine() {
  ((EUID == 0)) || fail "Real kubelets need root. \`make test\` runs the same tests on the sandbox."
  [[ $(hierarchies) ]] || fail "This cluster needs cgroup v1. \`make test\` runs the same tests on the sandbox."
  for tool in containerd ctr iptables socat busybox openssl ip sysctl unshare nsenter; do
    command -v "$tool" >/dev/null ||
      fail "$tool is missing: apt-get install containerd iptables socat busybox-static iproute2 procps openssl"
  done
  [[ -x $PYTHON ]] || fail "$PYTHON is missing: run \`make setup\`."
  [[ ! -e $S ]] || fail "$S exists: run \`down\` first, or name a new folder."
  [[ $S =~ ^[A-Za-z0-9/._-]{1,70}$ ]] || fail "$S will hold sockets: name a short path of plain characters."
}

fetch_tools() {
  "$PYTHON" - <<'END'
import sys
from trainingrun.sandbox.tools import KUBERNETES_VERSION, SANDBOX_SPECS, ensure_tools

specs = [*SANDBOX_SPECS, f"kubernetes-node =={KUBERNETES_VERSION}", "runc", "cni-plugins", "coredns", "jq"]
print(ensure_tools(specs, lambda news: print(news, file=sys.stderr)))
END
}

free_ports() {
  "$PYTHON" -c 'import socket
print(*[s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]])'
}

write_credentials() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=cluster -keyout "$S/tls.key" -out "$S/tls.crt" \
    -addext "subjectAltName=IP:127.0.0.1,IP:10.244.1.1,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$S/tokens.csv"
  cat >"$S/kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: local
clusters: [{name: local, cluster: {server: "https://127.0.0.1:$API_PORT", certificate-authority: "$S/tls.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: local, context: {cluster: local, user: admin}}]
END
  chmod 600 "$S/kubeconfig"
  cat >"$S/env" <<END
export KUBECONFIG=$S/kubeconfig KUBECACHEDIR=$S/cache
export PATH=${TOOLS@Q}:"\$PATH"
export MLFLOW_TRACKING_URI=http://127.0.0.1:$MLFLOW_PORT MLFLOW_DISABLE_TELEMETRY=true DO_NOT_TRACK=1
export AWS_ENDPOINT_URL=http://127.0.0.1:$S3_PORT AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
export AWS_ACCESS_KEY_ID=$(openssl rand -hex 10) AWS_SECRET_ACCESS_KEY=$(openssl rand -hex 20)
export TRAININGRUN_TEST_KUBELETS=true
END
}

start_nodes() {
  local dir parent cgroup
  # A child of the caller's cgroup in each hierarchy, so the caller's limits still apply.
  while read -r dir _; do
    parent=$dir$(awk -F: -v c="${dir##*/}" '$2 == c || $2 == "name=" c {print $3}' /proc/self/cgroup)
    cgroup=${parent%/}/cluster-$API_PORT
    new_cgroup "$cgroup"
    echo "$cgroup" >>"$S/cgroups"
    # By default the whole cluster would get no more of a busy CPU than any one process beside it.
    [[ ! -e $dir/cpu.shares ]] || echo 8192 >"$cgroup/cpu.shares"
  done < <(hierarchies)
  "$PYTHON" "$HERE/images.py" mounts "$TOOLS" "$S/signals" >"$S/mounts.json"
  if jq -r '.[].source' "$S/mounts.json" | grep -E '^/(run|var/lib|var/log)/'; then
    fail "The nodes put their own folders over /run, /var/lib and /var/log: move the above elsewhere."
  fi
  (
    while read -r cgroup; do echo $BASHPID >"$cgroup/cgroup.procs"; done <"$S/cgroups"
    exec env -i PATH="$PATH" HOME="$S" STATE_DIR="$S" TOOLS="$TOOLS" PYTHON="$PYTHON" \
      API_PORT="$API_PORT" MLFLOW_PORT="$MLFLOW_PORT" S3_PORT="$S3_PORT" \
      setsid unshare --fork --pid --mount-proc --uts --ipc --cgroup "$HERE/nodes.sh" host-side
  ) </dev/null &>"$S/init.log" &
  disown
  for node in node-1 node-2; do
    retry kubectl wait --for=condition=Ready "node/$node" --timeout=60s
    kubectl patch node $node --subresource=status --type=merge \
      -p '{"status": {"capacity": {"nvidia.com/gpu": "2", "arrikto.com/gpu": "4"}}}' >/dev/null
  done
}

start_services() {
  kubectl apply --server-side -f "$HERE/services.yaml" >/dev/null
  for namespace in services default; do
    kubectl create secret generic trainingrun-s3 -n $namespace >/dev/null \
      --from-env-file=<(env | grep -E '^AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY)=')
  done
}

start_stand_in() {
  local crds=$ROOT/../shared/kubeflow/crds # Kubeflow's own where they are at hand, else minimal ones
  [[ ! -d $crds ]] || export TRAININGRUN_KUBEFLOW_CRDS=$crds
  "$PYTHON" -m trainingrun.sandbox.standin --print-crds | kubectl apply --server-side -f - >/dev/null
  kubectl wait --for=condition=Established crd/pytorchjobs.kubeflow.org crd/tfjobs.kubeflow.org >/dev/null
  # Kubeflow holds workers back until the master's name resolves, which it no longer does once the master has
  # exited. Real trainers wait for each other, but the one-line scripts of many tests do not.
  on_node setsid --fork "$PYTHON" -m trainingrun.sandbox.standin --init-command=true </dev/null &>"$S/stand-in.log"
}

install_operator() {
  kubectl create namespace trainingrun >/dev/null
  kubectl label namespace trainingrun pod-security.kubernetes.io/enforce=restricted >/dev/null
  helm install trainingrun "$ROOT/deploy/chart" -n trainingrun -f "$HERE/values.yaml" --wait --timeout 4m >/dev/null ||
    { kubectl logs -n trainingrun -l app.kubernetes.io/name=trainingrun --tail=30; return 1; }
}

up() {
  check_machine
  TOOLS=$(fetch_tools)
  read -r API_PORT MLFLOW_PORT S3_PORT < <(free_ports)
  umask 022
  mkdir -p "$S/signals"
  chmod 700 "$S"
  touch "$S/cgroups"
  write_credentials
  # shellcheck source=/dev/null
  . "$S/env"
  # Containers see the source read-only, and would each compile it again.
  "$PYTHON" -m compileall -q "$ROOT/operator"
  step "Starting the control plane and two kubelets"
  start_nodes
  step "Starting MLflow, S3 and the stand-in for Kubeflow's controller"
  start_services
  start_stand_in
  step "Installing the operator with Helm"
  install_operator
  kubectl wait -n services --for=condition=Ready pod --all --timeout=4m >/dev/null
  retry busybox wget -q -Y off -O- "$MLFLOW_TRACKING_URI/health"
  retry "$PYTHON" -c 'import boto3; boto3.client("s3").create_bucket(Bucket="trainingrun")'
  step "Ready: . $S/env"
}

init_pid() { # the cluster's pid 1, found through our own cgroup so that a stale pid is never used
  local pid
  while read -r pid; do
    # It is the only one that is pid 1 exactly one namespace below ours.
    awk -v depth="$(awk '/^NSpid:/ {print NF}' /proc/self/status)" \
      '/^NSpid:/ {exit !(NF == depth + 1 && $NF == 1)}' "/proc/$pid/status" 2>/dev/null && echo "$pid" && return
  done <"$(head -1 "$S/cgroups")/cgroup.procs"
  return 1
}

on_node() { nsenter -t "$(init_pid)" -m -n -p -u -i -C "$@"; }

down() {
  [[ -e $S/cgroups ]] || return 0
  local pid cgroup
  if [[ -s $S/cgroups ]] && pid=$(init_pid); then kill -KILL "$pid"; fi
  while read -r cgroup; do [[ ! -d $cgroup ]] || retry find "$cgroup" -depth -type d -delete; done <"$S/cgroups"
  rm -rf --one-file-system "$S"
}

case ${1:-}:$# in
  up:2 | down:2) S=$(realpath -m "$2"); "$1" ;;
  exec:[3-9] | exec:[1-9][0-9]) S=$(realpath "$2"); on_node "${@:3}" ;;
  with:[2-9] | with:[1-9][0-9])
    S=$(mktemp -u "${TMPDIR:-/tmp}/trun-XXXXXX")
    trap 'trap "" INT TERM HUP; down' EXIT
    trap 'exit 130' INT TERM HUP
    (up)
    TRAININGRUN_TEST_CLUSTER=$S "${@:2}"
    ;;
  *) sed -n '2,10s/^# \?//p' "$0"; exit 2 ;;
esac
