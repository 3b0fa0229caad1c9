"""Many MLflow runs, one result: the leader beats other pods, top-level beats nested, later beats earlier."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from trainingrun.api.names import TAG_GROUPED, TAG_PARENT_RUN, TAG_POD, TAG_REPLICA
from trainingrun.api.results import SYSTEM_METRICS, Results
from trainingrun.tracking.origins import without_userinfo
from trainingrun.tracking.schema import MlflowRun
from trainingrun.tracking.types import Target


def is_leaders(run: MlflowRun, target: Target) -> bool:
    return run.info.run_id == target.run_id or run.tags.get(TAG_REPLICA) == target.leader


def is_top_level(run: MlflowRun, target: Target) -> bool:
    """A step's or a trial's own runs hang under their parent's, which does not make them nested."""
    return run.tags.get(TAG_PARENT_RUN) in (None, target.tags.get(TAG_PARENT_RUN), run.tags.get(TAG_GROUPED))


def twins_runs(runs: Sequence[MlflowRun], target: Target) -> set[str]:
    """The ids of runs from a second pod that Kubernetes started in the leader's place, and then removed.

    Those from before the leader's pod existed do count: a queue may have taken an earlier leader back.
    """
    pod, leading = target.leader_pod, [run for run in runs if is_leaders(run, target)]
    if pod is None or all(run.tags.get(TAG_POD) != pod.name for run in leading):
        return set()
    since = pod.created.timestamp() * 1000
    return {
        run.info.run_id
        for run in leading
        if run.tags.get(TAG_POD, pod.name) != pod.name and run.info.start_time >= since
    }


def was_interrupted(run: MlflowRun, target: Target) -> bool:
    """Whether a queue took back the pod that opened it. The run of policy Create goes on in the next pod."""
    before = target.leader_pod.interrupted_before if target.leader_pod else None
    if before is None or run.info.run_id == target.run_id:
        return False
    return run.info.start_time < before.timestamp() * 1000


def weakest_first(runs: Sequence[MlflowRun], target: Target) -> list[MlflowRun]:
    """The runs that count."""
    void = twins_runs(runs, target)
    return sorted(
        (run for run in runs if run.info.run_id not in void),
        key=lambda run: (
            is_leaders(run, target),
            is_top_level(run, target),
            run.info.start_time,
            run.info.run_id,
        ),
    )


def main_run(runs: Iterable[MlflowRun], target: Target) -> MlflowRun:
    """The run that status links to: the leader's first top-level run, or the nearest thing to it."""
    return min(
        runs,
        key=lambda run: (
            run.info.run_id != target.run_id,
            not is_leaders(run, target),
            not is_top_level(run, target),
            was_interrupted(run, target),
            run.info.start_time,
            run.info.run_id,
        ),
    )


def merge(runs: Sequence[MlflowRun], target: Target) -> Results | None:
    if not runs:
        return None
    ordered = weakest_first(runs, target)
    main = main_run(ordered, target).info
    return Results(
        run_id=main.run_id,
        experiment_id=main.experiment_id,
        url=target.server.page(f"experiments/{main.experiment_id}/runs/{main.run_id}"),
        artifact_uri=without_userinfo(main.artifact_uri),
        metrics={metric.key: metric.value for run in ordered for metric in run.data.metrics},
        params={param.key: param.value for run in ordered for param in run.data.params},
        progress=_progress(ordered),
        opened=datetime.fromtimestamp(min(max(main.start_time // 1000, 0), 2**33), UTC),
    )


def _progress(runs: Iterable[MlflowRun]) -> str:
    marks = sorted(
        (run.info.run_id, metric.key, metric.step, metric.timestamp, repr(metric.value))
        for run in runs
        for metric in run.data.metrics
        if not metric.key.startswith(SYSTEM_METRICS)
    )
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16] if marks else ""
