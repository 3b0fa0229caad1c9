"""What MLflow keeps of a TrainingRun that has been deleted."""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from trainingrun.api import names
from trainingrun.api.results import Trace
from trainingrun.api.status import Output
from trainingrun.tracking.history import attempt_of
from trainingrun.tracking.rest import Rest
from trainingrun.tracking.schema import MlflowRun
from trainingrun.tracking.search import tagged_runs

# The first of these that a run has is its leader, on every engine.
LEADERS = ("master-0", "chief-0", "worker-0")


async def note_output(rest: Rest, runs: Sequence[MlflowRun], output: Output) -> None:
    if runs and not any(names.TAG_OUTPUT in run.tags for run in runs):
        text = output.model_dump_json(include={"uri", "files"})
        tag = {"run_id": runs[0].info.run_id, "key": names.TAG_OUTPUT, "value": text}
        await rest.write_if_allowed("runs/set-tag", tag)


async def note_stop(rest: Rest, runs: Sequence[MlflowRun], why: str) -> None:
    for run in runs:
        if names.TAG_STOPPED not in run.tags:
            tag = {"run_id": run.info.run_id, "key": names.TAG_STOPPED, "value": why[:1000]}
            await rest.write_if_allowed("runs/set-tag", tag)


async def find_trace(rest: Rest, cluster: str, namespace: str, name: str) -> Trace | None:
    """Of its last attempt."""
    tags = {names.TAG_CLUSTER: cluster, names.TAG_NAMESPACE: namespace, names.TAG_RUN: name}
    runs = [run for run in await tagged_runs(rest, tags) if attempt_of(run) and names.TAG_UID in run.tags]
    if not runs:
        return None
    # By time, because a run that was deleted and made again counts its attempts from 1.
    latest = max(runs, key=lambda run: run.info.start_time)
    uid, revision = latest.tags[names.TAG_UID], latest.tags.get(names.TAG_REVISION, "")
    attempt = max(attempt_of(run) for run in runs if run.tags[names.TAG_UID] == uid)
    last = [run for run in runs if (run.tags[names.TAG_UID], attempt_of(run)) == (uid, attempt)]
    replicas = {run.tags.get(names.TAG_REPLICA) for run in last}
    return Trace(
        uid=uid[:100],
        attempt=attempt,
        revision=int(revision) if revision.isdecimal() and len(revision) < 10 else None,
        leader=next((each for each in LEADERS if each in replicas), LEADERS[0]),
        output=next(filter(None, map(_output, last)), None),
    )


def _output(run: MlflowRun) -> Output | None:
    with suppress(ValidationError):
        return Output.model_validate_json(run.tags.get(names.TAG_OUTPUT, ""))
    return None
