"""Reads a TrainJob."""

import copy
import math
import re
from collections.abc import Sequence

from trainingrun.api.base import Obj, quantity
from trainingrun.api.merge import merge
from trainingrun.convert import batch_job
from trainingrun.convert.fields import Fields
from trainingrun.convert.metadata import take_queue
from trainingrun.convert.pods import gpu_of
from trainingrun.convert.policy import NPROC_FLAG, TORCHRUN
from trainingrun.convert.source import SourceJob, SourceRole, as_count, check_shape, pod_template, refusal
from trainingrun.convert.trainer import initializers, patches
from trainingrun.convert.trainer.runtime import NODE, TRAINER, SourceRuntime, find

_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_OWN_CONTROLLER = "trainer.kubeflow.org/trainjob-controller"
_NO_EQUIVALENT = batch_job.NO_EQUIVALENT | {
    "elasticPolicy": "a run has a fixed size, and restarts whole when it loses a worker",
    "envInjection": "only the trainer gets the PET_ variables",
    "coscheduling": "a run starts as a gang through Kueue, Volcano or KAI. See placement.queueName",
    "rules": "a run tells failures from disruptions itself. See `retry`",
    "network": "a run's pods find their leader at MASTER_ADDR",
}


def read(job: SourceJob, documents: Sequence[Obj]) -> None:
    spec = Fields(job.rest, ("spec",))
    runtime = find(job, spec.map("runtimeRef"), documents)
    patches.apply(job, spec, runtime)
    trainer = spec.map("trainer")
    if runtime.training.step != TRAINER and trainer.take_all():
        job.note(
            trainer.path,
            "was left out: no job of the runtime is labelled as the trainer, so Trainer ignores it too",
        )
    nodes = _nodes(trainer, runtime)
    template = _template(job, trainer, runtime)
    for name, count in (("Leader", 1), ("Worker", nodes - 1)):
        if count:
            job.roles.append(SourceRole(name, count, True, copy.deepcopy(template), trainer.path))
    # A run has one job, where Trainer has a TrainJob, a JobSet and a Job.
    inherited = merge(runtime.training.metadata, runtime.metadata)
    job.metadata = merge(
        {section: entries for section, entries in inherited.items() if entries}, job.metadata
    )
    job.fields = {
        "nodes": nodes,
        "processesPerNode": _processes(job, trainer, runtime),
        "inputs": initializers.inputs(job, spec.map("initializer"), runtime),
        "placement": _placement(job, runtime),
        "retry": _retry(job, runtime),
    }
    for holder in (runtime.training.spec, runtime.jobset, spec):
        job.fields |= batch_job.limits(holder)
    batch_job.take_suspend(job, spec)
    if spec.rest.get("managedBy") == _OWN_CONTROLLER:
        spec.take("managedBy")
    runtime.jobset.map("network").take("publishNotReadyAddresses")
    runtime.jobset.take("startupPolicy")  # it orders the initializers, as dependsOn does
    spec.report(job, _NO_EQUIVALENT)
    runtime.spec.report(job, _NO_EQUIVALENT)


def _nodes(trainer: Fields, runtime: SourceRuntime) -> int:
    training = runtime.training
    training.spec.take("completions")
    counts = [
        (trainer.at("numNodes"), trainer.count("numNodes")),
        (runtime.ml_policy.at("numNodes"), runtime.ml_policy.count("numNodes")),
        (training.path, (training.spec.count("parallelism") or 1) * training.replicas),
    ]
    path, nodes = next((path, count) for path, count in counts if count is not None)
    if not nodes:
        raise refusal(path, "must be 1 or more")
    return nodes


def _template(job: SourceJob, trainer: Fields, runtime: SourceRuntime) -> Obj:
    training = runtime.training
    own = {key: trainer.take(key) for key in ("image", "command", "args", "env") if key in trainer}
    check_shape(own, trainer.path)
    job.written.append((trainer.path, dict(own)))
    if own.get("command") == ["tune", "run"]:
        raise refusal(
            trainer.at("command"),
            "leaves it to Trainer to choose torchtune's recipe and config. Write them out, as in "
            "[tune, run, full_finetune_distributed, --config, llama3_2/1B_full]",
        )
    resources = trainer.map("resourcesPerNode")
    own["resources"] = resources.take_all()
    check_shape(own["resources"], resources.path)
    template = pod_template(job, training.path, training.pod, NODE, needs_image=False)
    pod = template["spec"]
    main = merge(pod["containers"][0], {key: value for key, value in own.items() if value or key != "env"})
    pod["containers"][0] = {key: value for key, value in main.items() if value not in ([], {})}
    if re.search(r"(^|[\s/])mpi(run|exec)\s", _command(main)):
        raise refusal(
            trainer.at("command"), "starts MPI, which a run does not have. Start the script with torchrun"
        )
    for policy in runtime.jobset.maps("volumeClaimPolicies"):
        policy.take("retentionPolicy")
        for claim in policy.maps("templates"):
            name = claim.map("metadata").text("name")
            claim.take_all()
            if any(mount["name"] == name for mount in main.get("volumeMounts", [])):
                pod.setdefault("volumes", []).append({"name": name, "emptyDir": {}})
                job.note(
                    claim.path,
                    f"{name} is now an emptyDir, which each pod has alone and which ends with it. "
                    "To keep what the script saves there, set output.path and checkpoint.path",
                )
    return template


def _command(container: Obj) -> str:
    return " ".join(map(str, [*container.get("command", []), *container.get("args", [])]))


def _processes(job: SourceJob, trainer: Fields, runtime: SourceRuntime) -> int:
    torch = runtime.ml_policy.map("torch")
    holder = trainer if "numProcPerNode" in trainer or "numProcPerNode" not in torch else torch
    path, written = holder.at("numProcPerNode"), holder.take("numProcPerNode", "auto")
    torch.take("numProcPerNode")
    container = job.roles[0].trainer
    command = _command(container)
    if len(job.roles) > 1 and re.search(r"--rdzv[-_]endpoint[= ](localhost|127\.)", command):
        job.note(
            trainer.path, "with --rdzv_endpoint on localhost, each node trains alone. Remove that option"
        )
    if written not in ("auto", "gpu", "cpu"):
        return as_count(written, path)
    if NPROC_FLAG.search(command):
        return 1  # the flag beats the variable
    gpus = int(found[1]["count"]) if written != "cpu" and (found := gpu_of(container)) else 0
    count = gpus or _cores(container)
    if TORCHRUN.search(command) or "tune run" in command:
        return count
    if count > 1:
        job.note(
            path,
            f"under `{written}` torchrun would start {count} processes, but this run has 1 on each node. "
            "If torchrun starts the script, set processesPerNode",
        )
    return 1


def _cores(container: Obj) -> int:
    """As Trainer counts them. It counts none beside a device that it takes for a GPU."""
    resources = container.get("resources", {})
    amounts = resources.get("limits", {}) | resources.get("requests", {})
    try:
        return (
            1
            if any("gpu" in name for name in amounts)
            else max(1, math.ceil(quantity(str(amounts.get("cpu", 1)))))
        )
    except ValueError:
        return 1  # the check of the result names the amount


def _placement(job: SourceJob, runtime: SourceRuntime) -> Obj:
    groups, placement = runtime.spec.map("podGroupPolicy"), take_queue(job)
    gang = "volcano" in groups
    groups.map("volcano")
    if "coscheduling" in groups:
        groups.rest["coscheduling"] = True  # even an empty map asks for a gang, and so is reported
    annotations = job.metadata.get("annotations", {})
    scheduler = job.roles[0].template["spec"].get("schedulerName")
    if not placement and scheduler in (None, "volcano") and (gang or _VOLCANO_QUEUE in annotations):
        queue = annotations.pop(_VOLCANO_QUEUE, None)
        return {"schedulerName": "volcano"} | ({"queueName": queue} if queue else {})
    if gang:
        job.note(groups.at("volcano"), "was left out: the job has Kueue's queue or another scheduler")
    return placement


def _retry(job: SourceJob, runtime: SourceRuntime) -> Obj:
    policy = runtime.jobset.map("failurePolicy")
    policy.take("restartStrategy")
    if restarts := policy.count("maxRestarts"):
        if runtime.training.spec.count("backoffLimit"):
            job.note(
                runtime.training.spec.at("backoffLimit"),
                "was left out: retry.maxFailures comes from maxRestarts",
            )
        return {"maxFailures": min(restarts, 10_000)}
    return batch_job.retry(job, runtime.training.spec) if runtime.given else {}
