"""Two pods for one index of a Job.

When the answer to its request is lost, Kubernetes' Job controller makes the pod again. Once it has seen
both it deletes one, which is no loss to the attempt. Kubeflow's pods have fixed names, and so no twins.
"""

from collections import defaultdict
from collections.abc import Sequence

from trainingrun.lifecycle.pods import Pod


def set_aside(pods: Sequence[Pod]) -> tuple[list[Pod], list[Pod]]:
    """The pods to judge, and their spare twins."""
    places: dict[tuple[str | None, str], list[Pod]] = defaultdict(list)
    for pod in pods:
        places[pod.job, pod.index].append(pod)
    judged: list[Pod] = []
    spare: list[Pod] = []
    for rivals in places.values():
        *others, best = sorted(rivals, key=_claim)
        judged.append(best)
        for pod in others:
            (judged if _replaced(pod, best) else spare).append(pod)
    return judged, spare


def _claim(pod: Pod) -> tuple[float, ...]:
    """Of two that were stopped, the later loss counts. Otherwise the pod that got further, then the older."""
    if pod.disrupted:
        return False, (pod.deleted or pod.created).timestamp()
    return True, pod.succeeded, pod.trained, pod.troubled, pod.started, -pod.created.timestamp()


def _replaced(pod: Pod, by: Pod) -> bool:
    """As after a suspension, which restarts the training in it. Twins exist at the same time."""
    return pod.disrupted and (pod.deleted or pod.created) < by.created
