"""Steps that are sweeps, and `parametersFrom`."""

from datetime import timedelta

import pytest

from harness.sweep_world import SweepWorld

SEARCH = {
    "parameters": [{"name": "lr", "values": [1e-5, 0.5, 2, 3]}, {"name": "layers", "values": [[64, 32]]}],
    "objective": {"metric": "score"},
    "maxTrials": 2,
}


def steps(own=None, **search):
    return [
        {"name": "tune", "sweep": SEARCH | search, "parameters": {"epochs": 1}},
        {"name": "train", "parametersFrom": [{"step": "tune"}], "parameters": own or {"epochs": 9}},
        {"name": "test", "inputs": [{"name": "model", "step": "train"}]},
    ]


def tuned(**spec):
    world = SweepWorld(steps=steps(), parameters={"lr": 7, "seed": 1}, **spec)
    world.run_out(lambda values: -values["lr"], world.sweep_of("tune"))
    return world


def finished():
    world = tuned()
    world.succeed("train")
    assert world.succeed("test", accuracy=1)["phase"] == "Succeeded"
    return world


def phases(world):
    return [step["phase"] for step in world.status["steps"]]


def test_a_later_step_gets_the_best_values_with_their_types():
    world = tuned()
    assert world.values(1, world.sweep_of("tune")) == {"lr": 0.5, "layers": [64, 32], "epochs": 1, "seed": 1}
    assert world.values("train") == {"lr": 1e-5, "layers": [64, 32], "epochs": 9, "seed": 1}
    best = world.child(0, world.sweep_of("tune"))
    assert world.status["steps"][0]["outputUri"] == best["status"]["output"]["uri"]


def test_a_steps_own_parameter_wins_and_setting_it_runs_the_step_again():
    world = finished()
    world.edit(steps=steps({"epochs": 9, "lr": 7}))
    assert phases(world) == ["Succeeded", "Pending", "Pending"] and world.values("train")["lr"] == 7


@pytest.mark.parametrize(("scores", "lr"), [((-9, -9), None), ((-9, 9), 3)])
def test_raising_max_trials_carries_on_and_later_steps_run_again_only_for_a_new_best(scores, lr):
    world = finished()
    tune, before = world.sweep_of("tune"), world.child("train")["spec"]
    assert world.edit(steps=steps(maxTrials=4))["revision"] == 2
    assert world.running(tune) == [2]
    for trial, score in enumerate(scores, 2):
        world.succeed(trial, tune, score=score)
    assert len(world.created) == 3 + 4
    if lr is None:
        assert world.status["phase"] == "Succeeded" and world.child("train")["spec"] == before
    else:
        assert phases(world) == ["Succeeded", "Pending", "Pending"] and world.values("train")["lr"] == lr
        world.succeed("train")
        model = world.child("test")["spec"]["inputs"][0]["uri"]
        assert model == world.child("train")["status"]["output"]["uri"]
        assert world.succeed("test")["phase"] == "Succeeded"


@pytest.mark.parametrize(
    "edit", [{"parallelism": 2}, {"objective": {"metric": "score", "direction": "Maximize"}}, {"seed": 0}]
)
def test_an_edit_that_cannot_change_the_best_runs_nothing_again(edit):
    world = finished()
    before = world.child("train")["spec"]
    status = world.edit(steps=steps(**edit))
    assert (status["phase"], status["revision"], len(world.created)) == ("Succeeded", 1, 5)
    assert world.child("train")["spec"] == before


def test_correcting_a_steps_objective_keeps_its_trial():
    world = SweepWorld(steps=steps(objective={"metric": "scor"}))
    tune = world.sweep_of("tune")
    assert "Correct sweep.objective.metric" in world.succeed(0, tune, score=1)["message"]
    assert phases(world) == ["Failed", "Skipped", "Skipped"]
    world.edit(steps=steps())
    world.succeed(1, tune, score=0)
    assert world.values("train")["lr"] == 1e-5 and len(world.created) == 4


def test_an_edit_after_the_pipelines_timeout_resumes_the_trial_that_it_stopped():
    world = SweepWorld(steps=steps(), timeout="1m")
    tune = world.sweep_of("tune")
    world.succeed(0, tune, score=1)
    world.now += timedelta(minutes=2)
    world.settle()
    assert world.fail(1, "Cancelled", tune)["reason"] == "TimedOut"
    world.edit(sharedMemory="1Gi")
    assert world.running(tune) == [1] and "cancel" not in world.child(1, tune)["spec"]
    world.succeed(1, tune, score=2)
    assert world.values("train")["lr"] == 0.5


def from_files(*sources, **more):
    taker = {"name": "train", "parametersFrom": [{"step": name} for name in sources]} | more
    return SweepWorld(steps=[*({"name": name} for name in sources), taker])


def test_later_sources_replace_earlier_ones():
    world = from_files("a", "b")
    world.succeed("b", output={"parameters": {"x": "$(HOME) `id`"}})
    world.succeed("a", output={"parameters": {"x": 1, "y": True}})
    assert world.values("train") == {"x": "$(HOME) `id`", "y": True}


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ({}, "Its output has no parameters.json"),
        ({"parametersError": "Its parameters.json is too large"}, "is too large"),
        ({"parameters": dict.fromkeys(map(str, range(201)), 1)}, "201 parameters, and the limit is 200"),
    ],
)
def test_a_step_does_not_train_without_its_parameters(output, cause):
    world = from_files("a")
    status = world.succeed("a", output=output)
    assert status["steps"][1]["reason"] == "InputFailed" and cause in status["message"]
    world.edit(stepReruns={"a": "again"})
    world.succeed("a", output={"parameters": {"x": 1}})
    assert world.values("train") == {"x": 1}


def test_a_tear_down_is_skipped_if_its_parameters_never_came():
    world = from_files("a", when="Always")
    world.fail("a")
    assert phases(world) == ["Failed", "Skipped"]
