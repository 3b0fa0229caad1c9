"""Suspends, resumes, cancels, reruns and deletes. All but the last are one small patch of the spec.

Undoing removes the field, so that the spec matches its file again.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.status import Phase
from trainingrun.client.cluster import MERGE_PATCH, Connection, runs_path
from trainingrun.client.runs import RunView, get_run
from trainingrun.errors import TrainingRunError


class ControlResult(NamedTuple):
    # Why the run was left as it is; None if it was patched.
    unchanged_because: str | None = None
    # The change takes effect once the running attempt has ended.
    deferred: bool = False
    # The pipeline that was patched in place of its step.
    parent: RunView | None = None


def suspend(cluster: Connection, run: RunView) -> ControlResult:
    if reason := _ended(run) or (run.spec.get("suspend") and "it is suspended already"):
        return ControlResult(reason)
    return _patch(cluster, run, {"suspend": True})


def resume(cluster: Connection, run: RunView) -> ControlResult:
    if reason := _ended(run) or (not run.spec.get("suspend") and "it is not suspended"):
        return ControlResult(reason)
    return _patch(cluster, run, {"suspend": None})


def cancel(cluster: Connection, run: RunView) -> ControlResult:
    if reason := _ended(run) or (run.spec.get("cancel") and "it is cancelled already"):
        return ControlResult(reason)
    return _patch(cluster, run, {"cancel": True})


def rerun(cluster: Connection, run: RunView) -> ControlResult:
    """A step runs again through its pipeline, which does not look at a child that has ended."""
    token = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    if parent := _parent(cluster, run):
        if parent.spec.get("sweep"):
            raise TrainingRunError(
                f"{run.name} is a trial, and its sweep would not take the new result. `trainingrun rerun "
                f"{parent.name}` trains all trials again. If the sweep has failed, any how-it-runs edit of it, "
                "such as an annotation in podMetadata, resumes only the failed ones"
            )
        spec = _step_reruns(parent, [run.part], token)
    else:
        # A step's own `rerun` hides the pipeline's.
        hidden = [step["name"] for step in run.spec.get("steps", []) if "rerun" in step]
        spec = {"rerun": token} | (_step_reruns(run, hidden, token) if hidden else {})
    _patch(cluster, parent or run, spec | {"suspend": None, "cancel": None})
    waits = run.status.phase == Phase.RUNNING and (parent or run).spec.get("updatePolicy") != "Restart"
    return ControlResult(deferred=waits, parent=parent)


def delete(cluster: Connection, run: RunView) -> ControlResult:
    """Its jobs, steps and trials go with it. What is in storage and in MLflow stays."""
    options = {"preconditions": {"uid": run.uid}, "propagationPolicy": "Background"}
    cluster.send("DELETE", runs_path(cluster.namespace, run.name), options)
    return ControlResult()


def _parent(cluster: Connection, run: RunView) -> RunView | None:
    owners = run.body["metadata"].get("ownerReferences") or ()
    name = next((each["name"] for each in owners if each["kind"] == names.KIND), None)
    return get_run(cluster, name) if name and run.part else None


def _step_reruns(pipeline: RunView, steps: Sequence[str], token: str) -> Obj:
    """Not in the steps themselves: `kubectl apply` replaces that list whole, which would run them once more."""
    known = {step["name"] for step in pipeline.spec.get("steps", [])}
    if unknown := set(steps) - known:
        raise TrainingRunError(f"{pipeline.name} no longer has a step {min(unknown)}")
    removed = pipeline.spec.get("stepReruns", {}).keys() - known
    return {"stepReruns": dict.fromkeys(removed) | dict.fromkeys(steps, token)}


def _ended(run: RunView) -> str | None:
    return f"it has ended ({run.status.reason}). `trainingrun rerun` trains it again" if run.settled else None


def _patch(cluster: Connection, run: RunView, spec: Obj) -> ControlResult:
    # With the UID, a new run of the same name is never changed in its place.
    patch = {"metadata": {"uid": run.uid}, "spec": spec}
    path = runs_path(cluster.namespace, run.name)
    # Strictly, or an older CRD would drop a field that it does not know, and nothing would happen.
    cluster.send("PATCH", path, patch, MERGE_PATCH, fieldManager="trainingrun", fieldValidation="Strict")
    return ControlResult()
