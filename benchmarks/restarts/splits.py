"""Divides the time up to an attempt's first step. A part ends when the slower pod is through it."""

from harness.kube import Object
from restarts.observer import Observer, Sighting, has_started

PARTS = ("noticing", "stopping", "back-off", "creating", "fetching", "importing", "restoring")


def split(seen: Observer, attempt: int, began: float) -> dict[str, float]:
    pods = seen.pods_of(attempt)

    def reached(stage: str) -> float:
        return max(seen.stages_of(pod, stage)[0].time for pod in pods)

    ends = _ends_of_earlier(seen, attempt - 1) if attempt > 1 else {}
    if pods[0]["status"].get("initContainerStatuses") and _has_agent(pods[0]):
        ends["creating"] = max(seen.pod_time(pod, _is_fetching) for pod in pods)
        ends["fetching"] = reached("script")
    else:
        ends["creating"] = reached("script")
    ends |= {"importing": reached("group"), "restoring": reached("step")}
    parts, before = {}, began
    for name, end in ends.items():
        parts[name], before = max(end - before, 0), max(end, before)
    return parts | {"total": before - began}


def _ends_of_earlier(seen: Observer, attempt: int) -> dict[str, float]:
    def ended(status: Object) -> bool:
        return status.get("failures", 0) + status.get("disruptions", 0) >= attempt

    ends = {
        "noticing": seen.status_time(ended),
        "stopping": max(seen.pod_time(pod, _is_over) for pod in seen.pods_of(attempt)),
    }
    waits = [
        later.time
        for earlier, later in zip(seen.runs, seen.runs[1:], strict=False)
        if earlier.body.get("status", {}).get("reason") == "BackingOff"
        and earlier.body["status"]["attempt"] == attempt
    ]
    return ends | ({"back-off": waits[-1]} if waits else {})


def _has_agent(pod: Object) -> bool:
    return any(each["name"].startswith("trainingrun-") for each in pod["spec"]["initContainers"])


def _is_fetching(pod: Sighting) -> bool:
    return has_started(pod.body, "initContainerStatuses")


def _is_over(pod: Sighting) -> bool:
    return pod.gone or pod.body["status"]["phase"] in ("Succeeded", "Failed")
