"""The claims of a soak, checked against the kubelet's record and the servers. No operator code is used."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from rig.stage import has_final_receipt
from soak import sweeps
from soak.evidence import Evidence, status_of
from soak.kubelet import AttemptRecord
from soak.leftovers import charged_for_preemption, left_behind, quota_kept
from soak.promotions import wrongly_promoted
from soak.queues import LIMITED
from soak.workload import GATE, Submission
from trainingrun.api import names
from trainingrun.sandbox.kube import Object

_ENDED = ("Succeeded", "Failed")
_FAILURES = {"crash": "TrainerFailed", "oom": "OutOfMemory", "input": "InputFailed", "upload": "UploadFailed"}
_CHILDREN = {"pipeline": 4, "broken-pipeline": 3, "sweep": 4, sweeps.KIND: sweeps.TRIALS}


def _verdict(spec: Object, history: list[AttemptRecord]) -> tuple[str, int]:
    """The reason that a run should end with, and after how many attempts."""
    failures = 0
    for number, attempt in enumerate(history, 1):
        failures += attempt.ending in _FAILURES
        if attempt.ending == "ok":
            return "GateFailed" if spec.get("gates") and attempt.accuracy < GATE else "Completed", number
        if attempt.ending == "hang":
            return "Cancelled", number
        if failures > spec.get("retry", {}).get("maxFailures", 0):
            return _FAILURES[attempt.ending], number
    return "another attempt", len(history) + 1


def lost(evidence: Evidence) -> Iterator[str]:
    for each in evidence.submitted:
        if each.kind != "deleted" and each.name not in evidence.runs:
            yield f"{each.name} is gone"
        if len(children := evidence.children(each.name)) != _CHILDREN.get(each.kind, 0):
            yield f"{each.name} has the children {children}"
    yield from (f"{name} never trained" for name in evidence.leaves if not evidence.history(name))


def trained_twice(evidence: Evidence) -> Iterator[str]:
    for name in evidence.attempts:
        history = evidence.history(name)
        needed = _verdict(evidence.runs[name]["spec"], history)[1] if name in evidence.runs else 1
        if len(history) > needed or any(attempt.ending == "stopped early" for attempt in history):
            yield f"{name} needed {needed} attempts, and had {[attempt.ending for attempt in history]}"
        for attempt in history:
            if max(attempt.starts.values()) > 1 or len(attempt.jobs) > len(dict(attempt.jobs)):
                yield f"{name} started {dict(attempt.starts)} under {attempt.jobs}"
        if any(old.running or old.stopped > new.began for old, new in pairwise(history)):
            yield f"two attempts of {name} ran at once"


def registered_twice(evidence: Evidence) -> Iterator[str]:
    shared = set(evidence.challenges.values())
    counts = Counter(
        f"{each['name']}, from {each.get('run_id')}," if each["name"] in shared else each["name"]
        for each in evidence.versions
    )
    yield from (f"{name} has {count} versions" for name, count in counts.items() if count > 1)


def misfired(evidence: Evidence) -> Iterator[str]:
    for each in evidence.timetables:
        fired = sorted(
            run["metadata"]["annotations"][names.ANNOTATION_SCHEDULED_TIME]
            for run in evidence.seen.values()
            if run["metadata"].get("labels", {}).get(names.LABEL_SCHEDULE) == each.name
        )
        if fired != each.times:
            yield f"{each.name} should have fired for {each.times}, and has for {fired}"
        status = status_of(evidence.schedules[each.name])
        found = {field: status.get(field) for field in ("reason", "lastTime", "lastMissedTime")}
        if found != {"reason": "Scheduled", "lastTime": each.times[-1], "lastMissedTime": None}:
            yield f"{each.name} shows {found}"


def wrongly_judged(evidence: Evidence) -> Iterator[str]:
    for name, run in evidence.leaves.items():
        if not (history := evidence.history(name)):
            continue
        status, endings = status_of(run), [attempt.ending for attempt in history]
        reason, number = _verdict(run["spec"], history)
        if name in evidence.preemptions or run["metadata"]["namespace"] == LIMITED:
            # An attempt may have given way to another without training.
            number += max(evidence.trained(name)) - len(history)
        wanted = reason, number, sum(e in _FAILURES for e in endings), endings.count("evict")
        found = tuple(status.get(field) for field in ("reason", "attempt", "failures", "disruptions"))
        if found != wanted:
            yield f"{name} ended {endings}, so should be {wanted}, and is {found}: {status.get('message')}"
        metric = status.get("tracking", {}).get("metrics", {}).get("accuracy")
        if history[-1].run_id and metric != str(history[-1].accuracy):
            yield f"{name} logged {history[-1].accuracy}, and shows {metric}"
        duplicates = [
            each["info"]
            for each in evidence.mlflow_runs
            if each["info"]["run_id"] in history[-1].duplicate_runs
        ]
        if found[0] == "Completed" and any(info["status"] != "KILLED" for info in duplicates):
            yield f"the MLflow run of {name}'s removed duplicate is {duplicates[0]['status']}"
        if (
            "storage" in run["spec"]
            and found[0] == "Completed"
            and evidence.outputs[name] != history[-1].run_id
        ):
            yield f"{name} succeeded, and S3 holds {evidence.outputs[name]!r}"
    for each in evidence.submitted:
        if each.name in evidence.runs and each.name not in evidence.challenges:
            yield from _wrong_result(evidence, each)
    yield from (f"{name} ended as each of {both}" for name, both in evidence.endings.items() if len(both) > 1)


def _wrong_result(evidence: Evidence, each: Submission) -> Iterator[str]:
    status, result = status_of(evidence.runs[each.name]), evidence.result(each.name)
    wanted = "StepFailed" if each.kind == "broken-pipeline" else "Completed"
    if each.kind in _CHILDREN and status.get("reason") != wanted:
        yield f"{each.name} should be {wanted}, and is {status.get('reason')}: {status.get('message')}"
    versions = {(v["version"], v.get("run_id")) for v in evidence.versions if v["name"] == each.name}
    if "register" in each.spec and status.get("phase") == "Succeeded":
        version = status.get("model", {}).get("version")
        if (version, result and result.run_id) not in versions:
            yield f"{each.name} shows the model {status.get('model')}, and MLflow has {versions}"
        if evidence.aliases.get(each.name) != [{"alias": each.spec["register"]["alias"], "version": version}]:
            yield f"{each.name} has version {version}, and the aliases {evidence.aliases.get(each.name)}"
    elif versions:
        yield f"{each.name} was registered although it is {status.get('reason')}"


def orphans(evidence: Evidence) -> Iterator[str]:
    attempts = {run["metadata"]["uid"]: str(status_of(run).get("attempt")) for run in evidence.runs.values()}
    for body in (*evidence.jobs, *evidence.pods):
        labels, name = body["metadata"]["labels"], body["metadata"]["name"]
        if attempts.get(labels[names.LABEL_UID]) != labels[names.LABEL_ATTEMPT]:
            yield f"{name} belongs to no run's latest attempt"
    jobs = {job["metadata"]["uid"] for job in evidence.jobs}
    for pod in evidence.pods:
        if pod["metadata"]["ownerReferences"][0]["uid"] not in jobs or pod["status"]["phase"] not in _ENDED:
            yield f"pod {pod['metadata']['name']} is still there, {pod['status']['phase']}"


def restless(evidence: Evidence) -> Iterator[str]:
    for name, run in evidence.runs.items():
        status = status_of(run)
        if status.get("phase") not in _ENDED or name.startswith("deleted"):
            yield f"{name} is {status.get('reason')}: {status.get('message')}"
        elif not has_final_receipt(run):
            yield f"{name} has no receipt of its result"
    for run in evidence.mlflow_runs:
        tags = {tag["key"]: tag["value"] for tag in run["data"]["tags"]}
        which = f"the MLflow run of {tags[names.TAG_RUN]}, attempt {tags[names.TAG_ATTEMPT]},"
        if run["info"]["status"] == "RUNNING":
            yield f"{which} is left open"
        elif tags[names.TAG_MANAGED] == "true":
            yield f"{which} is still in the polls"


CLAIMS = {
    "No run lost": lost,
    "None trained twice": trained_twice,
    "None registered twice": registered_twice,
    "None wrongly judged": wrongly_judged,
    "Each alias on the best": wrongly_promoted,
    "Each time fired once": misfired,
    "Each trial once": sweeps.wrong_trials,
    "No preemption charged": charged_for_preemption,
    "No orphaned job or pod": orphans,
    "No quota kept": quota_kept,
    "Nothing left behind": left_behind,
    "All at rest": restless,
}


def violations(evidence: Evidence) -> dict[str, list[str]]:
    return {claim: list(check(evidence)) for claim, check in CLAIMS.items()}
