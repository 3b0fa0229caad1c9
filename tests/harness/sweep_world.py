"""A sweep or a pipeline in memory. Parents go through the real `decide` and sampler; the caller plays the trials."""

import copy
import json
from datetime import UTC, datetime, timedelta

from trainingrun.api import names
from trainingrun.api.curves import Curve
from trainingrun.api.hashes import spec_hashes
from trainingrun.api.results import Reading, Results
from trainingrun.lifecycle import plan as plans
from trainingrun.lifecycle.decide import decide
from trainingrun.lifecycle.observed.run import Run
from trainingrun.lifecycle.observed.state import LifecycleSettings, ObservedState

SERVERS = {"storage": {"uri": "s3://b"}, "tracking": {"uri": "http://mlflow"}}


class SweepWorld:
    def __init__(self, **spec):
        metadata = {"namespace": "ns", "name": "top", "uid": "top", "generation": 1, "annotations": {}}
        self.runs = {"top": {"metadata": metadata, "spec": {"image": "x"} | SERVERS | spec}}
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        # By a trial's name, the (step, value) that it has logged.
        self.logged = {}
        # The names of the children in the order of their creation, and every task that was asked for.
        self.created, self.asked = [], []
        # Answers by the type of task, in place of the usual ones.
        self.instead = {}
        self._answers, self._owned = {}, {}
        self.settle()

    @property
    def status(self):
        return self.runs["top"]["status"]

    @property
    def letters(self):
        return self.status["sweep"]["trials"]

    def edit(self, **fields):
        """`sweep` is merged, one level deep."""
        body = self.runs["top"]
        if "sweep" in fields:
            fields["sweep"] = body["spec"]["sweep"] | fields["sweep"]
        body["spec"] = {key: value for key, value in (body["spec"] | fields).items() if value is not None}
        body["metadata"]["generation"] += 1
        return self.settle()

    def child(self, part, parent="top"):
        """A trial by its number, or a step by its name."""
        label = names.LABEL_TRIAL if isinstance(part, int) else names.LABEL_STEP
        found = (self.runs[name] for name in reversed(self._owned[parent]))
        return next(each for each in found if each["metadata"]["labels"][label] == str(part))

    def sweep_of(self, step):
        return self.child(step)["metadata"]["name"]

    def values(self, part, parent="top"):
        return self.child(part, parent)["spec"].get("parameters", {})

    def running(self, parent="top"):
        return [n for n, letter in enumerate(self.runs[parent]["status"]["sweep"]["trials"]) if letter == "r"]

    def log(self, trial, values):
        """The objective at steps 1, 2 and so on."""
        self.logged[self.child(trial)["metadata"]["name"]] = list(enumerate(values, 1))
        return self.settle()

    def succeed(self, part, parent="top", output=None, **metrics):
        self.end(self.child(part, parent), "Succeeded", "Completed", metrics, output)
        return self.settle()

    def fail(self, part, reason="TrainerFailed", parent="top"):
        self.end(self.child(part, parent), "Failed", reason)
        return self.settle()

    def run_out(self, objective, parent="top"):
        """Ends each trial with `objective(values)` as its score, until no more start."""
        while running := self.running(parent):
            self.succeed(running[0], parent, score=objective(self.values(running[0], parent)))
        return self.status

    def end(self, body, phase, reason, metrics=None, output=None):
        self.now += timedelta(seconds=1)
        texts = {name: str(value) for name, value in (metrics or {}).items()}
        name, hashes = body["metadata"]["name"], spec_hashes(body["spec"])
        body["status"] = {
            "phase": phase,
            "reason": reason,
            "message": "Because.",
            "observedGeneration": body["metadata"]["generation"],
            "runtimeHash": hashes.runtime_hash,
            "output": {"uri": f"s3://b/{name}/{hashes.spec_hash}/"} | (output or {}),
            "tracking": {"runId": name, "metrics": texts},
        }

    def delete(self, part):
        name = self.child(part)["metadata"]["name"]
        del self.runs[name], self._owned["top"][name]

    def settle(self):
        for _ in range(100):
            parents = [
                "top",
                *(name for name in self._owned.get("top", ()) if "sweep" in self.runs[name]["spec"]),
            ]
            changed = [self.turn(name) for name in parents if name in self.runs]
            if not any(changed):
                return self.status
        raise AssertionError(f"the operator never rests: {self.status}")

    def turn(self, name="top", writes=None):
        """One reconcile. With `writes`, the operator dies after that many. Returns whether anything changed."""
        body, owned, before = self.runs[name], self._owned.setdefault(name, {}), self._answers.get(name, {})
        seen = ObservedState(fresh=True, answers=before, children=owned, neighbour=self._neighbour)
        plan = decide(Run.from_json(body), seen, LifecycleSettings(), self.now)
        status, work = json.loads(json.dumps(plan.status.to_json())), [None, *plan.actions]
        changed = status != body.get("status") or bool(plan.actions)
        for action in work[:writes]:
            if action is None:
                body["status"] = status
            else:
                self._perform(name, action)
        if writes is not None:
            self._answers.clear()
            return True
        self._answers[name] = {
            task.key: before[task.key]
            if task.key in before and isinstance(before[task.key], tuple)
            else self._answer(task)
            for task in plan.tasks
        }
        return changed or self._answers[name] != before

    def _neighbour(self, name):
        return Run.from_json(self.runs[name]) if name in self.runs else None

    def _answer(self, task):
        self.asked.append(type(task))
        if type(task) in self.instead:
            return self.instead[type(task)]
        if isinstance(task, plans.SuggestPoints):
            from trainingrun.tuning.tpe import suggest

            return suggest(task.sweep, task.status, task.count)
        if isinstance(task, plans.FollowCurves):
            wanted = (name for name in (*task.running, *task.ended) if name in self.logged)
            return {name: Curve.of(self.logged[name], task.objective) for name in wanted}
        if isinstance(task, plans.FindTrace):
            return False
        return Reading(Results("parent-run", "0", "", ""))

    def _perform(self, parent, action):
        match action:
            case plans.WriteReceipt(text):
                self.runs[parent]["metadata"]["annotations"][names.ANNOTATION_RECEIPT] = text
            case plans.DeleteChild(name, _):
                del self.runs[name], self._owned[parent][name]
            case plans.ApplyChild(body, uid):
                self._apply(parent, copy.deepcopy(body), uid)

    def _apply(self, parent, body, uid):
        name = body["metadata"]["name"]
        if uid is None:
            assert name not in self.runs
            self.runs[name] = body | {"metadata": body["metadata"] | {"uid": name, "generation": 1}}
            self._owned[parent][name] = None
            self.created.append(name)
            return
        child = self.runs[name]
        child["metadata"]["generation"] += child["spec"] != body["spec"]
        child["metadata"]["annotations"] |= body["metadata"]["annotations"]
        child["spec"] = body["spec"]
