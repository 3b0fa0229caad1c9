"""A cluster whose operator has its default timings, which the tests' clusters shorten."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from harness import ROOT, Cluster
from harness.cluster import TIMINGS, TRAININGRUN, stop_sandbox

SCRIPT = ROOT / "hack/kubelet-cluster.sh"


@contextmanager
def cluster(kubelets: Path | None, sandbox: bool) -> Iterator[Cluster]:
    """`kubelets` is the folder of a cluster that is up already."""
    if kubelets:
        yield _with_default_timings(Cluster(kubelets))
        return
    with tempfile.TemporaryDirectory(prefix="trun-") as parent:
        folder = Path(parent, "c")
        if not sandbox and subprocess.run([SCRIPT, "check"]).returncode == 0:
            try:
                subprocess.run([SCRIPT, "up", folder], check=True, stdout=sys.stderr)
                yield _with_default_timings(Cluster(folder))
            finally:
                subprocess.run([SCRIPT, "down", folder], check=True)
            return
        print("Measuring on the sandbox, whose pods are plain processes.", file=sys.stderr)
        unset = [f"--unset={name}" for name in TIMINGS]
        try:
            up = ["env", *unset, *TRAININGRUN, "sandbox", "up", "--dir", folder]
            subprocess.run(up, check=True, stdout=sys.stderr)
            yield Cluster(folder)
        finally:
            stop_sandbox(folder)


def _with_default_timings(started: Cluster) -> Cluster:
    values = yaml.safe_load((ROOT / "hack/kubelet/values.yaml").read_text())
    del values["timings"]
    release = ["trainingrun", ROOT / "deploy/chart", "--namespace=trainingrun"]
    started.helm("upgrade", *release, "--reset-values", "--values=-", "--wait", stdin=yaml.safe_dump(values))
    return started
