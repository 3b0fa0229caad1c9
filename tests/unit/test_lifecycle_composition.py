"""Pipelines and sweeps, with children whose statuses the test writes."""

import json
from collections import Counter
from datetime import UTC, datetime

from harness.world import TRACKING
from trainingrun.api.hashes import spec_hashes
from trainingrun.api.results import Reading, Results
from trainingrun.lifecycle.decide import decide
from trainingrun.lifecycle.plan import ApplyChild, DeleteChild
from trainingrun.lifecycle.run import Run
from trainingrun.lifecycle.seen import Seen, Settings

NOW = datetime(2030, 1, 1, tzinfo=UTC)


class Family:
    def __init__(self, **spec):
        metadata = {"namespace": "ns", "name": "parent", "uid": "u", "generation": 1}
        self.body = {
            "metadata": metadata,
            "spec": {"image": "x", "storage": {"uri": "s3://b"}} | TRACKING | spec,
        }
        self.children, self.answers, self.trained, self.largest = {}, {}, Counter(), 0
        self.settle()

    @property
    def status(self):
        return self.body["status"]

    def edit(self, **fields):
        self.body["spec"] |= fields
        self.body["metadata"]["generation"] += 1
        return self.settle()

    def settle(self):
        while True:
            seen = Seen(fresh=True, answers=self.answers, children=self.children, neighbour=self._child)
            plan = decide(Run.from_json(self.body), seen, Settings(), NOW)
            answers = {errand.key: Reading(Results("parent-run", "0", "", "")) for errand in plan.errands}
            work = [action for action in plan.actions if isinstance(action, ApplyChild | DeleteChild)]
            self.body["status"] = plan.status.to_json()
            self.largest = max(self.largest, len(json.dumps(self.status)))
            for action in work:
                self._perform(action)
            if answers == self.answers and not any(isinstance(a, DeleteChild) or a.uid for a in work):
                return self.status
            self.answers = answers

    def _child(self, name):
        return Run.from_json(self.children[name])

    def _perform(self, action):
        if isinstance(action, DeleteChild):
            del self.children[action.name]
            return
        name = action.body["metadata"]["name"]
        before = self.children.get(name, {"metadata": {"generation": 0}})
        metadata = before["metadata"] | action.body["metadata"] | {"uid": name}
        metadata["generation"] += 1
        self.children[name] = before | {"metadata": metadata, "spec": action.body["spec"]}

    def named(self, part):
        (found,) = [body for name, body in self.children.items() if name.startswith(f"parent-{part}-")]
        return found

    def report(self, part, phase="Succeeded", reason="Completed", **metrics):
        """As the child's own lifecycle would: it trains again only for a new hash."""
        body = self.named(part)
        spec_hash = spec_hashes(body["spec"])[0]
        self.trained[part] += spec_hash != body.get("status", {}).get("specHash")
        body["status"] = {
            "phase": phase,
            "reason": reason,
            "message": "Because.",
            "specHash": spec_hash,
            "observedGeneration": body["metadata"]["generation"],
            "output": {"uri": f"s3://b/{part}/{self.trained[part]}/"},
            "tracking": {"runId": part, "metrics": {key: str(value) for key, value in metrics.items()}},
        }
        return self.settle()

    @property
    def phases(self):
        return " ".join(step["phase"] for step in self.status["steps"])


def elastic(**train):
    return [
        {"name": "up", "reuse": "Never"},
        {"name": "data", "inputs": [{"name": "grant", "step": "up"}]},
        {"name": "train", "inputs": [{"name": "data", "step": "data"}]} | train,
        {"name": "down", "after": ["train"], "when": "Always", "reuse": "Never"},
    ]


def run_through(family, *parts):
    for part in parts:
        family.report(part)
    assert family.status["phase"] == "Succeeded", family.phases


def test_the_new_output_of_a_never_reused_step_trains_nothing_after_it():
    family = Family(steps=elastic())
    run_through(family, "up", "data", "train", "down")
    family.edit(steps=elastic(nodes=2))
    run_through(family, "up", "train", "down")
    family.edit(cleanupAfter="1h")
    run_through(family, "up", "data", "train", "down")
    assert family.trained == {"up": 2, "data": 1, "train": 2, "down": 2}


def test_an_edit_waits_for_the_running_step_and_a_cancel_meanwhile_still_tears_down():
    family = Family(steps=elastic())
    family.report("up")
    family.report("data")
    family.report("train", "Running", "Training")
    assert "An edit is waiting for step train" in family.edit(steps=elastic(nodes=2))["message"]
    family.edit(cancel=True)
    assert family.named("train")["spec"]["cancel"] is True
    family.report("train", "Failed", "Cancelled")
    assert family.report("down")["reason"] == "Cancelled"
    assert family.phases == "Skipped Succeeded Skipped Succeeded"


def test_an_edit_reaches_a_set_up_step_that_cannot_start():
    family = Family(steps=elastic())
    assert family.report("up", "Pending", "ImagePullFailed")["reason"] == "ImagePullFailed"
    family.edit(image="mended")
    assert family.named("up")["spec"]["image"] == "mended"


def test_lowering_a_steps_gate_goes_on_without_training_it_again():
    family = Family(
        steps=[{"name": "a", "gates": [{"metric": "m", "min": 2}]}, {"name": "b", "after": ["a"]}]
    )
    assert family.report("a", "Failed", "GateFailed")["reason"] == "StepFailed"
    family.edit(steps=[{"name": "a", "gates": [{"metric": "m", "min": 1}]}, {"name": "b", "after": ["a"]}])
    run_through(family, "a", "b")
    assert family.trained == {"a": 1, "b": 1}


def test_the_child_of_a_removed_step_is_deleted():
    family = Family(steps=[{"name": "a"}, {"name": "b"}])
    run_through(family, "a", "b")
    assert family.edit(steps=[{"name": "a"}])["phase"] == "Succeeded"
    assert list(family.children) == [family.status["steps"][0]["run"]]


def test_a_sweep_of_500_trials_keeps_its_status_under_8_kib():
    parameters = [{"name": "lr", "min": 1e-5, "max": 1, "scale": "Log"}]
    sweep = {
        "strategy": "Random",
        "parameters": parameters,
        "objective": {"metric": "score"},
        "maxTrials": 500,
    }
    family = Family(sweep=sweep | {"parallelism": 2})
    others = {f"validation/class-{number}/precision": 0.123456789 for number in range(30)}
    for index in range(500):
        assert family.status["sweep"]["running"] == min(2, 500 - index)
        family.report(f"1-{index}", score="NaN" if index == 0 else index % 77, **others)
    assert (family.status["phase"], family.status["sweep"]["best"]["trial"]) == ("Succeeded", 76)
    assert family.largest < 8192
