"""Two pods for one index of a Job.

When the answer to its request is lost, Kubernetes' Job controller makes the pod again. Once it has seen
both it deletes one, which is no loss to the attempt. While its cache of Jobs lags, it can also make an index
again that has ended. Kubeflow's pods have fixed names, and so no duplicates.

Our Jobs never replace a pod that is lost, so whichever pod is left for an index can be relied on.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from trainingrun.lifecycle.observed.pod import Pod

# PyTorch waits for a rank for up to 30 minutes.
_AFTERMATH = timedelta(minutes=35)


def set_aside(pods: Sequence[Pod]) -> tuple[list[Pod], list[Pod]]:
    """The pods to judge, and their duplicates."""
    places: dict[tuple[str | None, str], list[Pod]] = defaultdict(list)
    for pod in pods:
        places[pod.job_uid or pod.job, pod.index].append(pod)
    ranked = [sorted(rivals, key=_claim, reverse=True) for rivals in places.values()]
    return [rivals[0] for rivals in ranked], [pod for rivals in ranked for pod in rivals[1:]]


def culprit(duplicates: Sequence[Pod], when: datetime) -> Pod | None:
    """A duplicate that can have made the ranks lose each other at that time."""
    recent = (pod for pod in duplicates if not pod.disrupted or when <= _lost_at(pod) + _AFTERMATH)
    return next((pod for pod in recent if pod.started), None)


def _claim(pod: Pod) -> tuple[float, ...]:
    """Of two that were stopped, the later loss counts. Otherwise the pod that got further, then the older."""
    if pod.disrupted:
        return False, _lost_at(pod).timestamp()
    return True, pod.succeeded, pod.trained, pod.troubled, pod.started, -pod.created.timestamp()


def _lost_at(pod: Pod) -> datetime:
    return pod.deleted or pod.trainer.finished or pod.troubled_since or pod.created
