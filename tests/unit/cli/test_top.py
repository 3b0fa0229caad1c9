"""`top`, and what `describe` says of time, GPUs and recovery."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from trainingrun.api import names
from trainingrun.cli import cluster_options
from trainingrun.cli.main import main
from trainingrun.client.cluster import Connection


class Served(Connection):
    def __init__(self, runs, events):
        self.namespace, self.paths, self._runs, self._events = "ml", [], runs, events

    def send(self, method, path, /, fieldSelector=None, **_):
        self.paths.append(path)
        if path.endswith("/trainingruns"):
            own = [run for run in self._runs if run["metadata"]["namespace"] == "ml"]
            return {"metadata": {}, "items": own if "/ml/" in path else self._runs}
        if "/trainingruns/" in path:
            return self._runs[0]
        return {"metadata": {}, "items": self._events if fieldSelector == "type=Warning" else []}


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(runs, *words, events=()):
        call.cluster = Served(runs, list(events))
        monkeypatch.setattr(cluster_options, "connect", lambda _: call.cluster)
        assert main(list(words)) == 0
        return re.sub(" +", " ", "".join(capsys.readouterr()))

    return call


def ago(hours):
    return (datetime.now(UTC) - timedelta(hours=hours)).isoformat()


def run(name, phase="Running", namespace="ml", parent=None, **status):
    labels = {names.LABEL_PARENT_UID: parent} if parent else {}
    metadata = {"namespace": namespace, "name": name, "uid": name, "generation": 1, "labels": labels}
    status |= {"phase": phase, "observedGeneration": 1, "attempt": 2, "revision": 1}
    return {"metadata": metadata | {"creationTimestamp": ago(9)}, "spec": {}, "status": status}


def training(name, **status):
    time = {"activity": "training", "since": ago(30), "lost": 36000, "queued": 90}
    return run(name, gpus=8, gpuSeconds=72000, liveGpuTime={"since": ago(30)}, time=time, **status)


def test_top_counts_a_child_in_its_parent_and_an_orphan_by_itself(cli):
    steps = [{"name": "a", "phase": "Succeeded", "run": "a"}, {"name": "b", "phase": "Running", "run": "b"}]
    runs = [
        run("flow", gpus=8, gpuSeconds=3600, steps=steps, composition={"uid": "flow", "since": ago(1)}),
        run("a", "Succeeded", parent="flow", gpuSeconds=3600),
        training("b", parent="flow"),
        run("orphan", "Pending", namespace="speech", parent="flow", gpusWanted=4, reason="Queued"),
    ]
    assert cli(runs, "top", "-A").splitlines() == [
        "NAMESPACE RUNS GPUS WANTED GPU-HOURS GOODPUT",
        "ml 1 8 0 261 75%",
        "speech 1 0 4 0 -",
        "(all) 2 8 4 261 75%",
        "",
        "NAMESPACE NAME PHASE REASON GPUS WANTED GPU-HOURS GOODPUT",
        "ml flow Running 8 0 261 75%",
        "speech orphan Pending Queued 0 4 0 -",
    ]
    assert cli.cluster.paths == ["/apis/trainingrun.dev/v1alpha1/trainingruns"]
    assert "speech" not in cli(runs, "top")


def test_a_run_that_waits_for_its_first_pod_does_not_lower_the_namespace_s_goodput(cli):
    runs = [training("a"), run("b", "Pending", time={"activity": "starting", "since": ago(10)})]
    assert "ml 2 8 0 260 75%" in cli(runs, "top")


def test_top_leaves_the_cheapest_finished_runs_to_json(cli):
    runs = [run("new", None), *(run(f"r{n}", "Succeeded", gpuSeconds=n * 3600) for n in range(13))]
    out = cli(runs, "top")
    assert re.findall(r"^(new|r\d+) ", out, re.MULTILINE) == ["new", *(f"r{n}" for n in range(12, 2, -1))]
    assert "ml 14 0 0 78.00 -" in out and "... and 3 more" in out
    [record] = json.loads(cli(runs, "top", "-o", "json"))
    assert (record["gpuSeconds"], len(record["runs"]), record["goodput"]) == (78 * 3600, 14, None)
    assert (cli([], "top"), json.loads(cli([], "top", "-o", "json"))) == (
        "No runs found in namespace ml.\n",
        [],
    )


def test_describe_shows_the_accounts_and_what_recovery_changed(cli):
    avoided = [{"name": "node-7", "message": "An \x1b[31mECC [b]error.", "until": ago(-5.51)}]
    quota = {"since": ago(1), "state": "Waiting", "needs": {"team": {"pods": "4"}}}
    body = training("a", nodes=2, memory="64Gi", preemptions=3, avoidedNodes=avoided, quota=quota)
    out = cli([body | {"spec": {"nodes": 4, "minNodes": 2}}], "describe", "a")
    for line in (
        "Attempt 2, of revision 1 (failures 0, disruptions 0, preemptions 3)",
        "Nodes 2 of 4 (minNodes 2)",
        "Memory 64Gi, raised by retry.maxMemory",
        "Time queued 1m30s, training 1d6h, lost 10h",
        "Goodput 75%",
        "GPUs 8 held",
        "GPU time 260 GPU-hours",
        " team pods=4",
    ):
        assert line in out.splitlines()
    assert "node-7 For another 5h30m." in out and "[b]error" in out and "\x1b" not in out


def test_describe_says_what_is_still_open_while_a_run_recovers(cli):
    time = {"training": 60, "recovering": 20, "interruption": {"time": ago(0), "seconds": 45}}
    out = cli([run("a", "Pending", time=time, gpus=2, gpusWanted=6)], "describe", "a")
    assert "75%, if the last 45s of training was saved" in out and "2 held, waiting for 6 more" in out


def test_describe_has_the_warnings_about_what_is_under_the_attempt_s_job(cli):
    job = {"apiVersion": "v", "kind": "TrainJob", "name": "a-12345678-1", "uid": "job"}
    subjects = {"": "JobSet", "-node-0": "Job", "0-node-0": "Job", "-room": "Job", "-room-x": "Pod"}
    events = [
        {
            "metadata": {"creationTimestamp": ago(1), "resourceVersion": "1"},
            "involvedObject": {"kind": kind, "name": job["name"] + suffix, "uid": "other"},
            "message": "refused",
        }
        for suffix, kind in subjects.items()
    ]
    out = cli([run("a", job=job)], "describe", "a", events=events)
    assert re.findall(r"(\S+): refused", out) == ["a-12345678-1", "a-12345678-1-node-0"]
