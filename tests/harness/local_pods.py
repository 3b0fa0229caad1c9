"""A run's trainers as local processes: the rendered pods with Kubeflow's and the kubelet's share, and no cluster."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from harness.waiting import DEADLINE
from trainingrun.expand.offline import render
from trainingrun.sandbox.node.images import base_environment
from trainingrun.sandbox.node.rewrite import Network, expand
from trainingrun.sandbox.standin.replicas import KubeflowJob, WorkerInit


@dataclass
class Trainer:
    words: list[str]
    env: dict[str, str]


def manifest(**spec):
    return {"metadata": {"name": "run", "namespace": "ns"}, "spec": {"image": "x"} | spec}


def pods(**spec):
    """In the order of their ranks."""
    for made in render(manifest(**spec)):
        made["metadata"]["uid"] = "job"
        if made["kind"] == "TrainingRuntime":
            (role,) = made["spec"]["template"]["spec"]["replicatedJobs"]
            role["template"]["spec"]["template"]["spec"]["subdomain"] = made["metadata"]["name"]
            made = role["template"] | {"kind": "Job"}
        if made["kind"] == "Job":
            template = made["spec"]["template"]
            for index in range(made["spec"]["completions"]):
                yield template, index
        elif made["kind"] == "PyTorchJob":
            job = KubeflowJob(made)
            for role in job.roles:
                for index in job.indexes(role):
                    yield job.pod(role, index, WorkerInit()), index


@contextmanager
def trainers(**spec):
    network, found = Network(), []
    with ExitStack() as stack:
        for number, (pod, index) in enumerate(pods(**spec)):
            pod = pod | {"metadata": pod["metadata"] | {"namespace": "ns", "uid": str(number)}}
            peers = network.join(pod)
            stack.callback(network.leave, pod)
            container, env = peers.container(pod["spec"]["containers"][0]), {}
            for each in container["env"]:
                env[each["name"]] = str(index) if "valueFrom" in each else expand(each.get("value", ""), env)
            env = peers.environment(env)
            words = [*container.get("command", []), *container.get("args", [])]
            found.append(Trainer([peers(expand(word, env)) for word in words], env))
        yield found


@contextmanager
def started(folder, appended=(), **spec):
    """Each pod's process and log. Inline code is written out; requirements are taken as installed.

    `appended` is what the supervisor adds after a restore.
    """
    with ExitStack() as stack:
        running = []
        for rank, trainer in enumerate(stack.enter_context(trainers(**spec))):
            home = folder / f"pod-{rank}"
            home.mkdir(parents=True, exist_ok=True)
            for name, text in spec.get("code", {}).get("files", {}).items():
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).write_text(text)
            env = base_environment(home) | {"HOME": str(home), "HF_HUB_OFFLINE": "1"} | trainer.env
            log = stack.enter_context((home / "log").open("w"))
            process = subprocess.Popen(
                [*trainer.words, *appended], cwd=home, env=env, stdout=log, stderr=log, start_new_session=True
            )
            stack.callback(_stop, process)
            running.append((process, home / "log"))
        yield running


def _stop(process):
    if process.poll() is None:
        process.terminate()  # torchrun's processes are in sessions of their own
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def train(folder, succeeds=True, **spec):
    """Each pod's log."""
    with started(folder, **spec) as running:
        for process, log in running:
            try:
                process.wait(DEADLINE)
            except subprocess.TimeoutExpired:
                raise AssertionError([log.read_text() for _, log in running]) from None
            assert (process.returncode == 0) == succeeds, log.read_text()
        return [log.read_text() for _, log in running]
