"""Ending MLflow runs. The job decides the outcome, because a run's own status is no guide to it."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence

from trainingrun.api.names import TAG_ATTEMPT, TAG_MANAGED, TAG_NAMESPACE, TAG_UID
from trainingrun.tracking.grouping import join_parent
from trainingrun.tracking.merge import (
    is_leaders,
    is_top_level,
    main_run,
    twins_runs,
    was_interrupted,
    weakest_first,
)
from trainingrun.tracking.parameters import log_parameters
from trainingrun.tracking.rest import Rest
from trainingrun.tracking.schema import MlflowRun
from trainingrun.tracking.search import COLLECTED, WATCHED, watched_runs
from trainingrun.tracking.types import Outcome, Target

_OPEN = ("RUNNING", "SCHEDULED")
_AT_ONCE = 4


async def close_attempt(rest: Rest, runs: Sequence[MlflowRun], target: Target, outcome: Outcome) -> None:
    if runs:
        await log_parameters(rest, main_run(weakest_first(runs, target), target))
        await join_parent(rest, runs)
    await close_interrupted(rest, runs, target)
    await _close(rest, [run for run in runs if not was_interrupted(run, target)], target, outcome)


async def close_interrupted(rest: Rest, runs: Sequence[MlflowRun], target: Target) -> None:
    watched = [run for run in runs if was_interrupted(run, target) and run.tags.get(TAG_MANAGED) == WATCHED]
    if watched:
        await _close(rest, watched, target, "KILLED")


async def _close(rest: Rest, runs: Sequence[MlflowRun], target: Target, outcome: Outcome) -> None:
    # MLflow's exit hook marks the active run FINISHED even when the script dies of an exception. That is
    # the leader's last run; its earlier ones did finish.
    leading = [
        run for run in weakest_first(runs, target) if is_leaders(run, target) and is_top_level(run, target)
    ]
    follows_job = {run.info.run_id for run in leading[-1:]}

    def needs_closing(run: MlflowRun) -> bool:
        if run.info.run_id == target.run_id:
            return run.info.status != outcome
        if run.info.status == "FINISHED":
            return outcome != "FINISHED" and run.info.run_id in follows_job
        return run.info.status in _OPEN

    void = twins_runs(runs, target)
    closing = {run.info.run_id: outcome for run in runs if needs_closing(run)}
    closing |= dict.fromkeys(void, "KILLED")
    await _retire_all(rest, ((run, closing.get(run.info.run_id)) for run in runs))


async def close_orphans(rest: Rest, cluster: str, is_live: Callable[[str, str, int], bool]) -> None:
    def is_orphan(run: MlflowRun) -> bool:
        try:
            owner = run.tags[TAG_NAMESPACE], run.tags[TAG_UID], int(run.tags[TAG_ATTEMPT])
        except (KeyError, ValueError):
            return False
        return not is_live(*owner)

    orphans = filter(is_orphan, await watched_runs(rest, cluster))
    await _retire_all(rest, ((run, "KILLED" if run.info.status in _OPEN else None) for run in orphans))


async def _retire_all(rest: Rest, work: Iterable[tuple[MlflowRun, Outcome | None]]) -> None:
    remaining = iter(work)

    async def drain() -> None:
        for run, outcome in remaining:
            await _retire(rest, run, outcome)

    for result in await asyncio.gather(*(drain() for _ in range(_AT_ONCE)), return_exceptions=True):
        if result is not None:
            raise result


async def _retire(rest: Rest, run: MlflowRun, outcome: Outcome | None) -> None:
    """Close the run, then take it out of the polls: in that order, a crash leaves it findable."""
    run_id = run.info.run_id
    if outcome:
        end_time = run.info.end_time if run.info.status not in _OPEN else int(time.time() * 1000)
        await rest.write_if_allowed(
            "runs/update", {"run_id": run_id, "status": outcome, "end_time": end_time}
        )
    if run.tags.get(TAG_MANAGED) == WATCHED:
        await rest.write_if_allowed(
            "runs/set-tag", {"run_id": run_id, "key": TAG_MANAGED, "value": COLLECTED}
        )
