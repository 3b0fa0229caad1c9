#!/usr/bin/env bash
# The inside of the test cluster: a control plane and two nodes, made of plain programs. They live in their own
# net, mount, pid, ipc, uts and cgroup namespaces and have no route out. Started by ../kubelet-cluster.sh.
set -euo pipefail
S=$STATE_DIR SELF=$(realpath "$0")
MAIN_IP=10.244.1.1 PODS=10.244.0.0/16 SERVICES=10.96.0.0/16 REGISTRY_PORT=5001
export KUBECONFIG=$S/kubeconfig KUBECACHEDIR=$S/cache
# shellcheck source=hack/kubelet/common.sh
. "${SELF%/*}/common.sh"

start() { "$@" &>>"$D/${1##*/}.log" & }

isolate() { # N: make the current namespaces into node-N, which owns 10.244.N.0/24
  D=$S/node-$1 SUBNET=10.244.$1.0/24 NODE_IP=10.244.$1.1
  hostname "node-$1"
  # Paths that kubelet, containerd and CNI insist on go to the state folder.
  mkdir -p "$D"/{var-lib,var-log,sysctl}
  mount -n -t tmpfs tmpfs /run
  mount --bind "$D/var-lib" /var/lib
  mount --bind "$D/var-log" /var/log
  # Show only our own cgroup subtree, and this namespace's network devices.
  local mounts dir options setting key
  mounts=$(hierarchies)
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r dir options; do mkdir "$dir"; mount -t cgroup -o "$options" cgroup "$dir"; done <<<"$mounts"
  # kubelet sets these for the whole machine unless they already read as it wants.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    key=${setting%=*}
    echo "${setting#*=}" >"$D/sysctl/${key##*/}"
    mount --bind "$D/sysctl/${key##*/}" "/proc/sys/$key"
  done
  mount --make-rshared / # unshare cut us off from the host first, so nothing propagates out
  ip link set lo up
  ip link add cni0 address "02:00:0a:f4:$1:01" type bridge
  ip addr add "$NODE_IP/24" dev cni0
  ip link set cni0 up
  ip route add $SERVICES dev cni0
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1 # both are per network namespace
}

run_node() {
  mkdir -p "$D/cni" "$D/registries/docker.io"
  cat >"$D/cni/10-pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$SUBNET", "routes": [{"dst": "$PODS"}, {"dst": "$SERVICES"}]}}]}
END
  # containerd 1.6 ignores the file unless it has a host table, even an empty one.
  printf 'server = "http://%s"\n[host]\n' $MAIN_IP:$REGISTRY_PORT >"$D/registries/docker.io/hosts.toml"
  ctr oci spec | jq --slurpfile host "$S/mounts.json" 'del(.process.rlimits) | .mounts += $host[0]' >"$D/spec.json"
  cat >"$D/containerd.toml" <<END
version = 2
grpc = {address = "$D/containerd.sock"}
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "trainingrun/pause:1"
  restrict_oom_score_adj = true # works without CAP_SYS_RESOURCE
  disable_apparmor = true
  cni = {bin_dir = "$TOOLS/../lib/cni", conf_dir = "$D/cni"}
  registry = {config_path = "$D/registries"}
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
    runc = {runtime_type = "io.containerd.runc.v2", base_runtime_spec = "$D/spec.json"}
    plain = {runtime_type = "io.containerd.runc.v2"} # host mounts would hide a real image's /usr
END
  cat >"$D/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$D/containerd.sock
address: $NODE_IP
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: "$S/tls.crt"}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
clusterDNS: [$MAIN_IP]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
evictionHard: {memory.available: "0%", nodefs.available: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
registryPullQPS: 0
serializeImagePulls: false
nodeStatusUpdateFrequency: 2s
END
  sed "s/127.0.0.1/$MAIN_IP/" "$KUBECONFIG" >"$D/kubeconfig"
  export KUBECONFIG=$D/kubeconfig
  start containerd --config "$D/containerd.toml"
  retry ctr -a "$D/containerd.sock" version
  retry kubectl get --raw /readyz
  start kubelet --kubeconfig "$KUBECONFIG" --config "$D/kubelet.yaml" --node-ip "$NODE_IP"
  retry kubectl get node "$(hostname)"
  start kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr $PODS --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  wait
}

control_plane() {
  start socat "UNIX-LISTEN:$S/api.sock,fork,backlog=128" "TCP:127.0.0.1:$API_PORT,nodelay"
  start socat "UNIX-LISTEN:$S/mlflow.sock,fork,backlog=128" TCP:10.96.0.50:5000,nodelay
  start socat "UNIX-LISTEN:$S/s3.sock,fork,backlog=128" TCP:10.96.0.51:8333,nodelay
  start "$PYTHON" "${SELF%/*}/images.py" serve $MAIN_IP $REGISTRY_PORT
  start etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port "$API_PORT" --advertise-address $MAIN_IP \
    --tls-cert-file "$S/tls.crt" --tls-private-key-file "$S/tls.key" --token-auth-file "$S/tokens.csv" \
    --authorization-mode RBAC --service-cluster-ip-range $SERVICES --allow-privileged \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file "$S/tls.crt" \
    --service-account-signing-key-file "$S/tls.key" --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate "$S/tls.crt" --kubelet-client-key "$S/tls.key"
  retry kubectl get --raw /readyz
  local common=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
  start kube-controller-manager "${common[@]}" --root-ca-file "$S/tls.crt" \
    --service-account-private-key-file "$S/tls.key" --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins
  start kube-scheduler "${common[@]}"
  cat >"$S/Corefile" <<END
.:53 {
  bind $MAIN_IP
  errors
  kubernetes cluster.local in-addr.arpa ip6.arpa {
    kubeconfig $KUBECONFIG local
  }
}
END
  start coredns -conf "$S/Corefile"
}

case $1 in
  host-side) # still on the host's network: loopback -> unix socket, so the host needs no interface or route
    for relay in "api:$API_PORT" "mlflow:$MLFLOW_PORT" "s3:$S3_PORT"; do
      socat "TCP-LISTEN:${relay#*:},bind=127.0.0.1,reuseaddr,fork,nodelay,backlog=128" "UNIX:$S/${relay%:*}.sock" \
        2>/dev/null &
    done
    exec unshare --net "$SELF" first-node
    ;;
  first-node) # pid 1 of the cluster: when it dies, the kernel ends every process, mount and interface
    isolate 1
    control_plane
    (
      for dir in /sys/fs/cgroup/*; do new_cgroup "$dir/node-2"; echo $BASHPID >"$dir/node-2/cgroup.procs"; done
      exec unshare --net --mount --uts --cgroup "$SELF" second-node
    ) &
    run_node
    ;;
  second-node) # joined to the first by a veth pair
    isolate 2
    ip link add uplink type veth peer name to-2 netns 1
    ip link set uplink up
    ip route add $PODS via $MAIN_IP dev uplink onlink src "$NODE_IP"
    nsenter -t 1 -n sh -c "ip link set to-2 up; ip route add $SUBNET via $NODE_IP dev to-2 onlink src $MAIN_IP"
    run_node
    ;;
esac
