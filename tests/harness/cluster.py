"""A running cluster, known by the folder that holds its `env` file."""

import fcntl
import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from harness.kube import Kube, Object
from harness.mlflow_api import Mlflow
from harness.paths import ROOT
from trainingrun.sandbox.layout import Layout

TRAININGRUN = [sys.executable, "-m", "trainingrun"]
BUCKET = "trainingrun"


# Short enough to wait out in a test, and long enough not to fire on a busy machine.
TIMINGS = {
    "TRAININGRUN_BACKOFF": "1s",
    "TRAININGRUN_POLL_INTERVAL": "1s",
    "TRAININGRUN_FINISH_GRACE": "40s",
    "TRAININGRUN_GROW_AFTER": "3s",
    "TRAININGRUN_SILENT_ENGINE_AFTER": "45s",
}


class Cluster:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.env = Layout(self.directory).environment()
        self.kube = Kube(Path(self.env["KUBECONFIG"]))
        self.mlflow = Mlflow(self.env["MLFLOW_TRACKING_URI"])
        self.has_kubelets = has_kubelets(directory)
        self.is_kind = "TRAININGRUN_TEST_KIND" in self.env

    @cached_property
    def defaults(self) -> Object:
        """`tracking` and `storage`, with addresses that pods can reach."""
        config = Kube(self.kube.kubeconfig, "default").get("configmaps", "trainingrun-defaults")
        return yaml.safe_load(config["data"]["spec"])

    @cached_property
    def s3(self) -> Any:
        """A boto3 client."""
        import boto3

        return boto3.client(
            "s3",
            endpoint_url=self.env.get("AWS_ENDPOINT_URL") or self.env["AWS_ENDPOINT_URL_S3"],
            aws_access_key_id=self.env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.env["AWS_SECRET_ACCESS_KEY"],
            region_name="us-east-1",
        )

    def command(
        self, *argv: str | Path, stdin: str = "", check: bool = True, timeout: float = 300, cwd: Path = ROOT
    ) -> subprocess.CompletedProcess[str]:
        """Run a program as somebody who has sourced `env`."""
        __tracebackhide__ = True
        done = subprocess.run(
            argv, input=stdin, env=self.env, cwd=cwd, capture_output=True, text=True, timeout=timeout
        )
        if check and done.returncode:
            raise AssertionError(f"{argv} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def kubectl(self, *args: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.command("kubectl", *args, **options)

    def helm(self, *args: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.command("helm", *args, **options)

    def trainingrun(self, *args: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.command(*TRAININGRUN, *args, **options)

    def kill_container(self, pod: Object) -> None:
        """SIGKILL a pod's first container, on real kubelets."""
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        node = pod["spec"]["nodeName"]
        ctr = ["ctr", "-a", self.directory / node / "containerd.sock"]
        if self.is_kind:
            provider = self.kube.get("nodes", node)["spec"]["providerID"]
            ctr = ["docker", "exec", provider.rpartition("/")[2], "ctr"]
        self.command(*ctr, "-n", "k8s.io", "task", "kill", "--signal=SIGKILL", container)

    def operator_log(self) -> str:
        if self.has_kubelets:
            selector = "app.kubernetes.io/name=trainingrun"
            return self.kubectl("logs", "-n", "trainingrun", "-l", selector, "--tail=-1", check=False).stdout
        return "".join(log.read_text(errors="replace") for log in self.directory.rglob("operator.log"))


def has_kubelets(directory: Path) -> bool:
    return "TRAININGRUN_TEST_KUBELETS" in (directory / "env").read_text()


def start_sandbox(directory: Path, *flags: str, **settings: str) -> Cluster:
    """Start a sandbox unless another test process has, or wait while it does."""
    outcome = directory.with_suffix(".outcome")
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not outcome.exists():
            up = [*TRAININGRUN, "sandbox", "up", "--dir", str(directory), *flags]
            env = os.environ | TIMINGS | {f"TRAININGRUN_{name}": value for name, value in settings.items()}
            done = subprocess.run(up, env=env, capture_output=True, text=True)
            # A failure is kept, so that the remaining tests fail at once and do not each try again.
            outcome.write_text(f"sandbox up failed:\n{done.stdout}{done.stderr}" if done.returncode else "")
    if failure := outcome.read_text():
        raise RuntimeError(failure)
    return Cluster(directory)


def stop_sandbox(directory: Path) -> None:
    subprocess.run(
        [*TRAININGRUN, "sandbox", "down", "--dir", str(directory)], check=True, capture_output=True
    )
