"""The command line of every server in the sandbox."""

import secrets
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from trainingrun.sandbox.layout import Layout
from trainingrun.sandbox.ports import LOOPBACK, Port

# The others cost idle CPU, or need what host processes lack: routable pod addresses.
CONTROLLERS = (
    "job,garbagecollector,namespace,serviceaccount,resourcequota,podgc,ttl-after-finished,disruption,"
    "nodelifecycle,taint-eviction-controller,clusterrole-aggregation,deployment,replicaset,"
    "persistentvolume-binder,pvc-protection,pv-protection"
)
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), "1"
)


@dataclass(frozen=True)
class Program:
    name: str
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)


class Programs:
    def __init__(self, layout: Layout, tools: Path) -> None:
        self._layout = layout
        self._tools = tools
        self._ports: defaultdict[str, Port] = defaultdict(Port)
        self.s3_keys = {
            "AWS_ACCESS_KEY_ID": f"sandbox{secrets.token_hex(6)}",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
        }

    def address(self, name: str) -> str:
        return f"{LOOPBACK}:{self._ports[name]}"

    def _tool(self, name: str, flags: dict[str, object], *words: str) -> list[str]:
        return [str(self._tools / name), *words, *(f"--{flag}={value}" for flag, value in flags.items())]

    def _python(self, module: str, *words: object) -> list[str]:
        # -P keeps the working directory off the import path.
        return [sys.executable, "-P", "-m", module, *map(str, words)]

    def etcd(self) -> Program:
        layout, client, peer = self._layout, self.address("etcd"), self.address("etcd-peer")
        tls = {
            "cert-file": layout.certificate,
            "key-file": layout.key,
            "trusted-ca-file": layout.authority,
            "client-cert-auth": "true",
        }
        flags: dict[str, object] = {
            "data-dir": layout.data / "etcd",
            "listen-client-urls": f"https://{client}",
            "advertise-client-urls": f"https://{client}",
            "listen-peer-urls": f"https://{peer}",
            "initial-advertise-peer-urls": f"https://{peer}",
            "initial-cluster": f"default=https://{peer}",
            "unsafe-no-fsync": "true",
            "logger": "zap",
            "log-level": "warn",
        }
        return Program("etcd", self._tool("etcd", flags | tls | {f"peer-{k}": v for k, v in tls.items()}))

    def api_server(self) -> Program:
        layout = self._layout
        flags = {
            "etcd-servers": f"https://{self.address('etcd')}",
            "etcd-cafile": layout.authority,
            "etcd-certfile": layout.certificate,
            "etcd-keyfile": layout.key,
            "etcd-count-metric-poll-period": 0,
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self._ports["api"],
            "endpoint-reconciler-type": "none",
            "tls-cert-file": layout.certificate,
            "tls-private-key-file": layout.key,
            "token-auth-file": layout.tokens,
            "authorization-mode": "RBAC",
            "service-cluster-ip-range": "10.96.0.0/16",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": layout.key,
            "service-account-signing-key-file": layout.key,
            "kubelet-preferred-address-types": "InternalIP",
            "kubelet-certificate-authority": layout.authority,
            "kubelet-client-certificate": layout.certificate,
            "kubelet-client-key": layout.key,
            # The nodes are ready from the start; this would taint them until a controller noticed.
            "disable-admission-plugins": "TaintNodesByCondition",
            "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
            "enable-priority-and-fairness": "false",
            "allow-privileged": "true",
            "profiling": "false",
        }
        return Program("kube-apiserver", self._tool("kube-apiserver", flags), {"GOGC": "200"})

    def _client_flags(self) -> dict[str, object]:
        return {"kubeconfig": self._layout.kubeconfig, "leader-elect": "false", "secure-port": 0}

    def controller_manager(self) -> Program:
        flags = self._client_flags() | {
            "controllers": CONTROLLERS,
            "node-monitor-grace-period": "87600h",  # the nodes send no heartbeats
            "feature-gates": "WatchListClient=false",  # needs a newer etcd
            "kube-api-qps": 200,
            "kube-api-burst": 400,
            "flex-volume-plugin-dir": self._layout.data / "volume-plugins",
        }
        return Program("kube-controller-manager", self._tool("kube-controller-manager", flags))

    def scheduler(self) -> Program:
        return Program("kube-scheduler", self._tool("kube-scheduler", self._client_flags()))

    def seaweedfs(self, scratch: Path) -> Program:
        folder = self._layout.data / "s3"
        folder.mkdir()
        flags: dict[str, object] = {
            "dir": folder,
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "s3": "true",
            "s3.ip.bind": LOOPBACK,
            "s3.port.iceberg": 0,
            "s3.localSocket": scratch / "s3.sock",
            "filer.localSocket": scratch / "filer.sock",
            "master.telemetry": "false",
            "master.peers": "none",  # skips the election
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 200,
            "volume.minFreeSpace": "100MiB",
        }
        with self._layout.sockets.open("a") as sockets:
            for part in ("master", "volume", "filer", "s3"):
                grpc = self._ports[f"{part}-grpc"]
                flags |= {f"{part}.port": self._ports[part], f"{part}.port.grpc": grpc}
                print(f"/tmp/seaweedfs-{part}-grpc-{grpc}.sock", file=sockets)
        return Program("seaweedfs", self._tool("weed", flags, "server"), self.s3_keys)

    def mlflow(self) -> Program:
        command = self._python(
            "mlflow",
            "server",
            f"--host={LOOPBACK}",
            f"--port={self._ports['mlflow']}",
            "--workers=1",
            "--backend-store-uri=sqlite:///mlflow.db",
            f"--artifacts-destination={self._layout.data / 'artifacts'}",
        )
        # Job execution would start a dozen more processes.
        return Program("mlflow", command, ONE_THREAD | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})

    def nodes(self) -> Program:
        return Program("nodes", self._python("trainingrun.sandbox.node", self._layout.root))

    def stand_in(self) -> Program:
        # There is no DNS to wait for: the nodes turn the master's name into an address.
        command = self._python("trainingrun.sandbox.standin", "--init-command=true")
        return Program("kubeflow-stand-in", command, {"KUBECONFIG": str(self._layout.kubeconfig)})

    def operator(self, settings: dict[str, str]) -> Program:
        env = {
            "TRAININGRUN_HEALTH_ADDRESS": self.address("operator"),
            **settings,
            "KUBECONFIG": str(self._layout.operator_kubeconfig),
        }
        return Program("operator", self._python("trainingrun", "operator"), env)
