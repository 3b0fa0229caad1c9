"""Which trials a sweep starts and stops, and when it ends."""

import json
import math
import random

import pytest

from harness.sweep_world import SweepWorld
from trainingrun.api import names
from trainingrun.api.results import ExternalError
from trainingrun.lifecycle.backup.receipt import receipt_text
from trainingrun.lifecycle.observed.run import Run
from trainingrun.lifecycle.plan import FollowCurves, SuggestPoints

LISTED = [
    {"name": "batch_size", "values": [16, 32, 64]},
    {"name": "learning_rate", "values": [0.1, 0.01]},
    {"name": "optimizer", "values": ["sgd", "adam"]},
]
PLANE = [{"name": name, "min": -1, "max": 1, "type": "Real"} for name in "xy"]
NUMBERED = [{"name": "n", "values": list(range(8))}]


def sweep(strategy, parameters, trials=None, **fields):
    known = {"strategy": strategy, "parameters": parameters, "objective": {"metric": "score"}}
    return SweepWorld(sweep=known | ({"maxTrials": trials} if trials else {}) | fields)


def tried(world):
    return [tuple(sorted(world.runs[name]["spec"]["parameters"].items())) for name in world.created]


def bowl(values):
    return -((values["x"] - 0.3) ** 2) - (values["y"] + 0.4) ** 2


@pytest.mark.fault("F1")
def test_random_search_repeats_no_trial():
    world = sweep("Random", LISTED, 8, parallelism=2)
    assert world.run_out(lambda _: 1)["phase"] == "Succeeded"
    assert len(set(tried(world))) == 8


@pytest.mark.parametrize("strategy", ["Grid", "Random", "Bayesian"])
def test_a_space_that_is_used_up_ends_the_sweep_and_says_so(strategy):
    layers = {"name": "layers", "min": 1, "max": 7, "type": "Integer", "scale": "Log"}
    world = sweep(strategy, [layers, {"name": "act", "values": ["relu", "gelu", "relu"]}], 30, parallelism=3)
    status = world.run_out(lambda values: values["layers"])
    assert len(world.created) == len(set(tried(world))) == 14
    assert status["phase"] == "Succeeded" and "used up: all 14 of its points" in status["message"]


def as_the_first_release_stored_it(world):
    status = world.status["sweep"]
    world.status["sweep"] = {key: status[key] for key in status.keys() - {"distinctFrom", "stopped"}}


# What that release's `trainingrun render` gives for this sweep. Trials 6 and 7 are repeats.
FIRST_RELEASE = [
    (32, 0.01, "adam"),
    (64, 0.01, "sgd"),
    (64, 0.01, "adam"),
    (32, 0.1, "sgd"),
    (16, 0.01, "sgd"),
    (32, 0.01, "sgd"),
    (32, 0.01, "adam"),
    (64, 0.01, "adam"),
]


@pytest.mark.fault("F1")
def test_a_sweep_of_the_first_release_keeps_its_trials_and_adds_only_new_ones():
    world = sweep("Random", LISTED, 8)
    as_the_first_release_stored_it(world)
    world.run_out(lambda _: 1)
    assert [tuple(value for _, value in each) for each in tried(world)] == FIRST_RELEASE
    stored = json.loads(receipt_text("ns", "top", Run.from_json(world.runs["top"]).status))["status"]["sweep"]
    assert stored.keys() == {"succeeded", "failed", "running", "best", "trials"}

    world.edit(sweep={"maxTrials": 20})
    assert "used up" in world.run_out(lambda _: 1)["message"]
    assert [tuple(value for _, value in each) for each in tried(world)[:8]] == FIRST_RELEASE
    assert (len(tried(world)), len(set(tried(world)))) == (14, 12)
    assert {world.runs[name]["metadata"]["generation"] for name in world.created} == {1}


@pytest.mark.parametrize("sign", [1, -1])
def test_a_bayesian_sweep_closes_in_and_raising_max_trials_carries_on(sign):
    objective = {"metric": "score", "direction": "Maximize" if sign > 0 else "Minimize"}
    world = sweep("Bayesian", PLANE, 10, objective=objective)
    world.run_out(lambda values: sign * bowl(values))
    assert SuggestPoints not in world.asked
    first = tried(world)
    world.delete(0)
    world.edit(sweep={"maxTrials": 40})
    status = world.run_out(lambda values: sign * bowl(values))
    assert (status["revision"], status["sweep"]["succeeded"], len(world.created)) == (1, 40, 40)
    assert [tuple(sorted(world.values(n).items())) for n in range(1, 10)] == first[1:]
    # Of 20 points drawn at random, 2.5 lie this close on average.
    assert sum(bowl(world.values(n)) > -0.16 for n in range(20, 40)) >= 6


def test_a_bayesian_sweep_learns_to_avoid_values_that_fail():
    world = sweep("Bayesian", PLANE, 40)
    while running := world.running():
        values = world.values(running[0])
        if values["x"] > 0:
            world.fail(running[0], "OutOfMemory")
        else:
            world.succeed(running[0], score=-abs(values["x"] + 0.5))
    assert world.letters[20:].count("f") <= 5


def test_a_new_objective_turns_a_bayesian_sweep_round():
    world = sweep("Bayesian", PLANE, 12)
    while running := world.running():
        x = world.values(running[0])["x"]
        world.succeed(running[0], score=x, other=-x)
    world.edit(sweep={"objective": {"metric": "other"}, "maxTrials": 13})
    status = Run.from_json(world.runs["top"]).status.sweep
    assert [status.score(n) for n in range(12)] == pytest.approx([-world.values(n)["x"] for n in range(12)])


@pytest.mark.parametrize("seed", range(3))
def test_killing_the_operator_at_any_write_loses_repeats_and_changes_no_trial(seed):
    chance, world = random.Random(seed), sweep("Bayesian", PLANE, 20, parallelism=3)
    given, points = {}, ""
    for _ in range(2000):
        world.turn(writes=chance.choice([None, None, 0, 1, 2, 3]))
        assert world.status["sweep"]["points"].startswith(points)
        points = world.status["sweep"]["points"]
        for body in (world.runs[name] for name in world.created):
            values = body["spec"]["parameters"]
            assert given.setdefault(body["metadata"]["name"], values) == values
            if "status" not in body and chance.random() < 0.3:
                world.end(body, "Succeeded", "Completed", {"score": bowl(values)})
        if world.status["phase"] == "Succeeded":
            break
    assert world.letters == "s" * 20 and len(world.created) == len(set(tried(world))) == 20


def test_a_trial_that_is_deleted_while_it_runs_or_fails_comes_back_with_its_values():
    world = sweep("Bayesian", PLANE, 12)
    for n in range(11):
        world.succeed(n, score=n)
    values = world.values(11)
    world.delete(11)
    world.settle()
    assert world.values(11) == values
    world.edit(sweep={"maxFailedTrials": 0})
    assert world.fail(11)["phase"] == "Failed"
    world.delete(11)
    world.edit(sharedMemory="1Gi")
    assert world.values(11) == values


def test_a_sampler_that_fails_is_named_and_the_sweep_waits():
    world = sweep("Bayesian", PLANE, 11)
    world.instead[SuggestPoints] = ExternalError("NoSampler", "the operator lacks optuna.")
    assert "cannot be chosen: the operator lacks optuna." in world.run_out(bowl)["message"]
    world.instead.clear()
    world.settle()
    assert world.run_out(bowl)["phase"] == "Succeeded"


def test_the_status_of_1000_bayesian_trials_grows_by_17_bytes_for_each():
    parameters = [{"name": name, "min": 1e-5, "max": 1, "scale": "Log"} for name in "abcdef"]
    world = sweep("Bayesian", parameters, 1000, parallelism=100)
    before = len(json.dumps(world.status)) - len(world.status["sweep"]["points"])
    chance = random.Random(0)
    while running := world.running():
        world.instead[SuggestPoints] = tuple(chance.getrandbits(72) for _ in range(100))
        for body in (world.runs[name] for name in world.created[running[0] :]):
            world.end(body, "Succeeded", "Completed", {"score": chance.random()})
        world.settle()
    assert world.letters == "s" * 1000
    assert len(json.dumps(world.status)) < before + 17 * 1000 + 1000 < 22 * 1024


def test_the_goal_ends_the_sweep_and_stops_the_others_and_a_higher_one_carries_on():
    world = sweep("Grid", NUMBERED, parallelism=2, objective={"metric": "score", "goal": 0.9})
    world.succeed(0, score=0.89)
    world.succeed(1, score=0.9)
    assert world.child(2)["spec"]["cancel"] is True
    status = world.fail(2, "Cancelled")
    assert (status["phase"], world.letters, status["sweep"]["failed"]) == ("Succeeded", "ssx.....", 0)
    assert "reached the goal of 0.9" in status["message"]
    assert world.edit(sweep={"parallelism": 3})["attempt"] == 1

    world.edit(sweep={"objective": {"metric": "score", "goal": 2}})
    assert "did not reach the goal of 2" in world.run_out(lambda _: 1)["message"]
    assert world.letters == "ssxsssss"


@pytest.mark.parametrize("metrics", [{"score": "NaN"}, {"loss": 1}, {}])
@pytest.mark.parametrize("direction", ["Maximize", "Minimize"])
def test_nan_or_a_missing_objective_never_wins(metrics, direction):
    world = sweep("Bayesian", PLANE, 12, objective={"metric": "score", "direction": direction})
    for n in range(12):
        world.succeed(n, **({"score": 5} if n == 2 else metrics))
    assert (world.status["phase"], world.status["sweep"]["best"]["trial"]) == ("Succeeded", 2)


@pytest.mark.fault("F3")
def test_a_misspelt_objective_ends_the_sweep_after_one_trial_and_correcting_it_carries_on():
    world = sweep("Grid", NUMBERED, objective={"metric": "scor"})
    status = world.succeed(0, loss=1, score=9)
    assert (status["phase"], world.letters) == ("Failed", "s.......")
    assert (
        "No trial logged scor; they logged score, loss. Correct sweep.objective.metric" in status["message"]
    )
    world.edit(sweep={"objective": {"metric": "score"}})
    assert world.run_out(lambda _: 1)["sweep"]["best"]["trial"] == 0
    assert len(world.created) == 8


@pytest.mark.fault("F3")
def test_an_objective_like_no_logged_name_is_named_after_one_trial_and_given_three():
    world = sweep("Grid", NUMBERED)
    status = world.succeed(0, loss=1)
    assert status["phase"] == "Running" and "No trial logged score; they logged loss" in status["message"]
    world.succeed(1, loss=1)
    assert (world.succeed(2, loss=1)["phase"], world.letters) == ("Failed", "sss.....")


@pytest.mark.fault("F4")
def test_a_trial_that_is_cancelled_by_hand_is_stopped_and_not_failed():
    world = sweep("Grid", NUMBERED, 2, maxFailedTrials=0)
    world.fail(0, "Cancelled")
    status = world.succeed(1, score=1)
    assert (status["phase"], status["sweep"]["stopped"], status["sweep"]["failed"]) == ("Succeeded", 1, 0)


def stopping_sweep(rule, finished, **fields):
    world = sweep("Grid", NUMBERED, earlyStopping={"rule": rule, "minSteps": 2}, maxFailedTrials=0, **fields)
    for n, curve in enumerate(finished):
        world.log(n, curve)
        world.succeed(n, score=curve[-1])
    return world


def test_a_trial_that_lags_is_cancelled_with_the_reason_and_the_next_takes_its_place():
    world = stopping_sweep("Median", [[1, 2, 3, 4], [2, 3, 4, 5], [3, 4, 5, 6]])
    world.log(3, [0])
    assert "cancel" not in world.child(3)["spec"]
    world.log(3, [0, 2.5])
    assert world.child(3)["spec"]["cancel"] is True
    assert world.child(3)["metadata"]["annotations"][names.ANNOTATION_STOPPED] == (
        "Stopped early by Median on score: its best by step 2 was 2.5, and the median of 3 trials 3."
    )
    # The decision stands, whatever it logs before it ends and whatever becomes of the rule.
    world.log(3, [0, 2.5, 99])
    world.edit(sweep={"earlyStopping": None})
    assert world.child(3)["spec"]["cancel"] is True
    status = world.fail(3, "Cancelled")["sweep"]
    assert (status["trials"], status["stopped"], status.get("stopping")) == ("sssxr...", 1, None)


def test_a_trial_that_finishes_before_the_stop_reaches_it_counts():
    world = stopping_sweep("Halving", [[1, 2, 3, 4]])
    world.log(1, [0, math.nan])
    assert world.child(1)["spec"]["cancel"] is True
    assert world.succeed(1, score=9)["sweep"]["best"]["trial"] == 1


def test_trials_go_on_while_mlflow_is_down_and_the_status_says_why_none_is_stopped():
    world = stopping_sweep("Halving", [[1, 2, 3, 4]])
    world.instead[FollowCurves] = ExternalError("Unreachable", "MLflow is down.")
    assert "No trial can be stopped early: MLflow is down." in world.log(1, [0, 0])["message"]
    assert "cancel" not in world.child(1)["spec"]
