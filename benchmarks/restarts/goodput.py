"""A run that loses a pod every two minutes, beside one that is left alone."""

import os
import time

from harness import Cluster, eventually
from harness.kube import Object
from restarts.observer import Stage
from restarts.results import Results, Target
from restarts.training import Training

_STEP_SECONDS = 0.5
_SAVE_EVERY = 60
_EVICT_EVERY_SECONDS = 120


def measure(cluster: Cluster, results: Results, engine: str, minutes: float) -> None:
    steps = round(minutes * 60 / _STEP_SECONDS)
    with (
        Training(cluster, steps, _STEP_SECONDS, _SAVE_EVERY) as calm,
        Training(cluster, steps, _STEP_SECONDS, _SAVE_EVERY) as disturbed,
    ):
        # One after the other, so that their imports do not share the cores.
        for training in (calm, disturbed):
            training.start(engine, storage=True, tracked=True)
            training.wait_for_a_step(1)
        loads = _disturb(disturbed, steps)
        runs = {"Undisturbed": _outcome(calm, steps), "Disturbed": _outcome(disturbed, steps)}
    for run in runs.values():
        run["highest load"] = max(loads, default=os.getloadavg()[0])
    rows = [[name, *(f"{run[name]:.4g}" for run in runs.values())] for name in runs["Disturbed"]]
    results.tables.append([[f"{steps} steps on {engine}", *runs], *rows])
    results.samples["goodput"] = runs
    speed = 100 * runs["Undisturbed"]["first to last step, s"] / runs["Disturbed"]["first to last step, s"]
    results.targets.append(Target("Disturbed run's speed, % of undisturbed", speed, least=90))
    for name, run in runs.items():
        gap = abs(run["reported goodput, %"] - run["measured goodput, %"])
        results.targets.append(Target(f"{name} run: reported less measured goodput, points", gap, most=3))


def _disturb(training: Training, steps: int) -> list[float]:
    """Evicts the worker and the leader in turn, for as long as steps are left. Returns the loads."""
    began, loads = _stages(training, "step")[0].time, []
    for attempt in range(1, 2 * steps):
        due = began + attempt * _EVICT_EVERY_SECONDS
        while time.time() < due:
            if _stages(training, "stepped")[-1].step == steps - 1:
                return loads
            time.sleep(0.2)
        training.evict(attempt, rank=attempt % 2)
        training.wait_for_a_step(attempt + 1)
        loads.append(os.getloadavg()[0])
    return loads


def _outcome(training: Training, steps: int) -> dict[str, float]:
    seen = training.seen

    def over(status: Object) -> bool:
        return status.get("phase") in ("Succeeded", "Failed")

    eventually(lambda: over(seen.runs[-1].body["status"]), "the run to end")
    status = seen.runs[-1].body["status"]
    # Of a step that was done twice, the later counts.
    begun = {each.step: each.time for each in _stages(training, "step")}
    done = {each.step: each.time for each in _stages(training, "stepped")}
    if status["phase"] != "Succeeded" or set(done) != set(range(steps)):
        raise AssertionError(f"The run ended as {status['phase']}, with {len(done)} of {steps} steps.")
    first_pod = min(
        seen.pod_time(pod, lambda each: "startTime" in each.body["status"]) for pod in seen.pods_of(1)
    )
    kept = sum(done[step] - begun[step] for step in done)
    return {
        "evictions": status.get("disruptions", 0),
        "steps done twice": len(_stages(training, "stepped")) - steps,
        "first to last step, s": done[steps - 1] - _stages(training, "step")[0].time,
        "measured goodput, %": 100 * kept / (seen.status_time(over) - first_pod),
        "reported goodput, %": 100 * float(status["goodput"]),
        **{f"reported {each}, s": status["time"].get(each, 0) for each in ("starting", "recovering", "lost")},
    }


def _stages(training: Training, name: str) -> list[Stage]:
    """The leaders', over all attempts."""
    seen = training.seen
    attempts = (seen.pods_of(number) for number in range(1, seen.runs[-1].body["status"]["attempt"] + 1))
    return [stage for pods in attempts if pods for stage in seen.stages_of(pods[0], name)]
