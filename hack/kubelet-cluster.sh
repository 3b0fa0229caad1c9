#!/usr/bin/env bash
# A test cluster with real kubelets and containers, and no Docker: two nodes with pretend GPUs, MLflow, S3,
# the stand-in controllers, and the operator installed by Helm. Needs root and cgroup v1.
#
#   kubelet-cluster.sh up DIR            DIR is a new folder with a short path; DIR/env then holds shell exports
#   kubelet-cluster.sh down DIR
#   kubelet-cluster.sh check             say what this machine lacks, if anything
#   kubelet-cluster.sh exec DIR CMD...   run CMD on node-1
#   kubelet-cluster.sh with CMD...       run CMD with TRAININGRUN_TEST_CLUSTER naming a cluster of its own
#
# With REAL_IMAGES naming a folder that build-images.sh filled, the operator runs from its real image.
# Every component shares one administrator's token, so it is for tests only.
set -euo pipefail
ROOT=$(realpath "$(dirname "$0")/..")
# shellcheck source=hack/test-cluster.sh
. "$ROOT/hack/test-cluster.sh"

check_machine() {
  ((EUID == 0)) || fail "Real kubelets need root. \`make test\` runs most of these tests on the sandbox."
  [[ $(hierarchies) ]] || fail "This cluster needs cgroup v1. \`make test\` runs most of these tests on the sandbox."
  for tool in containerd ctr iptables socat busybox openssl ip sysctl unshare nsenter; do
    command -v "$tool" >/dev/null ||
      fail "$tool is missing: apt-get install containerd iptables socat busybox-static iproute2 procps openssl"
  done
  [[ -x $PYTHON ]] || fail "$PYTHON is missing: run \`make setup\`."
}

check_folder() {
  [[ ! -e $S ]] || fail "$S exists: run \`down\` first, or name a new folder."
  [[ $S =~ ^[A-Za-z0-9/._-]{1,70}$ ]] || fail "$S will hold sockets: name a short path of plain characters."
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
  pretend_gpus
}

start_stand_in() {
  local crds=$ROOT/../shared/kubeflow/crds # Kubeflow's own where they are at hand, else minimal ones
  [[ ! -d $crds ]] || export TRAININGRUN_KUBEFLOW_CRDS=$crds
  "$PYTHON" -m trainingrun.sandbox.standin --print-crds | kubectl apply --server-side -f - >/dev/null
  kubectl wait --for=condition=Established crd --all >/dev/null
  # Kubeflow holds workers back until the master's name resolves, which it no longer does once the master has
  # exited. Real trainers wait for each other, but the one-line scripts of many tests do not.
  on_node setsid --fork "$PYTHON" -m trainingrun.sandbox.standin --init-command=true </dev/null &>"$S/stand-in.log"
}

import_images() {
  local socket image
  for socket in "$S"/node-*/containerd.sock; do
    for image in "$REAL_IMAGES"/*.tar; do ctr -a "$socket" -n k8s.io images import "$image" >/dev/null; done
  done
  kubectl apply -f - >/dev/null <<<'{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
    "metadata": {"name": "plain"}, "handler": "plain"}'
}

up() {
  check_machine
  check_folder
  TOOLS=$(fetch_tools 'kubernetes-node =={}' runc cni-plugins coredns jq)
  read -r API_PORT MLFLOW_PORT S3_PORT < <(free_ports)
  umask 022
  mkdir -p "$S/signals"
  chmod 700 "$S"
  touch "$S/cgroups"
  write_credentials
  write_env
  # shellcheck source=/dev/null
  . "$S/env"
  # Containers see the source read-only, and would each compile it again.
  "$PYTHON" -m compileall -q "$ROOT/operator"
  step "Starting the control plane and two kubelets"
  start_nodes
  step "Starting MLflow, S3 and the stand-in controllers"
  start_services
  start_stand_in
  local real=()
  if [[ ${REAL_IMAGES:-} ]]; then
    step "Importing the images in $REAL_IMAGES"
    import_images
    real=(--set 'image.repository=localhost/trainingrun/operator,image.tag=real,runtimeClassName=plain')
  fi
  step "Installing the operator with Helm"
  install_operator "${real[@]}"
  wait_for_services
}

init_pid() { # the cluster's pid 1, found through our own cgroup so that a stale pid is never used
  # In a trap, a bare `return` would give the status of whatever failed before it.
  local pid
  while read -r pid; do
    # It is the only one that is pid 1 exactly one namespace below ours.
    awk -v depth="$(awk '/^NSpid:/ {print NF}' /proc/self/status)" \
      '/^NSpid:/ {exit !(NF == depth + 1 && $NF == 1)}' "/proc/$pid/status" 2>/dev/null && echo "$pid" && return 0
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

if [[ ${1:-} == exec ]] && (($# > 2)); then
  S=$(realpath "$2")
  on_node "${@:3}"
elif [[ $* == check ]]; then
  check_machine
else
  main "$@"
fi
