"""The leaderboard, in `describe` and `trials`."""

import copy
import csv
import io
import json
import re

import pytest

from harness.sweep_world import SweepWorld
from trainingrun.cli import cluster_options
from trainingrun.cli.main import main
from trainingrun.client.cluster import Connection

TEXTS = ["=1+1", " @sum(A1)", "-inf", 'two  spaces,\n"quoted"', "\x1b[31m+red", -0.5]


class Served(Connection):
    def __init__(self, world):
        self.namespace, self._world = "ns", world

    def send(self, method, path, /, labelSelector="=", **_):
        runs = copy.deepcopy(self._world.runs)
        for run in runs.values():
            run["metadata"]["creationTimestamp"] = "2030-01-01T00:00:00Z"
        if (last := path.rpartition("/")[2]) in runs:
            return runs[last]
        key, _, value = labelSelector.partition("=")
        found = [run for run in runs.values() if run["metadata"].get("labels", {}).get(key) == value]
        return {"metadata": {}, "items": found if last == "trainingruns" else []}


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(world, *words, status=0):
        monkeypatch.setattr(cluster_options, "connect", lambda _: Served(world))
        returned, (out, err) = main(list(words)), capsys.readouterr()
        assert returned == status, out + err
        return out + err

    return call


def search(values, **fields):
    objective = {"metric": "score", "direction": "Minimize"}
    return {"parameters": [{"name": "x", "values": values}], "objective": objective} | fields


def test_describe_ranks_the_trials_and_says_what_stopping_saved(cli):
    world = SweepWorld(sweep=search(list(range(6)), earlyStopping={"rule": "Halving"}))
    world.log(0, [5, 4, 3])
    for trial, score in enumerate([3, "NaN", 2]):
        world.succeed(trial, score=score)
    world.log(3, [9])
    world.fail(3, "Cancelled")
    world.fail(4, "Cancelled")
    for trial, hours in enumerate([3, 4, 5, 1, 2]):
        world.child(trial)["status"] |= {"runningSeconds": hours * 3600, "gpuSeconds": hours * 7200}
    out = cli(world, "describe", "top")
    assert re.findall(r"trial-(\d)", out) == list("201345")
    assert re.search(r"trial-3 +Stopped .* Stopped early by Halving on score: it was 9 at step 1", out)
    assert re.search(r"trial-4 +Stopped .* Cancelled by hand", out)
    assert "Saved about 10 GPU-hours, or 5h" in out and "failed" not in out


def test_describe_keeps_the_leading_and_the_running_trials_of_many(cli):
    world = SweepWorld(sweep=search(list(range(31))))
    for trial in range(30):
        world.succeed(trial, score=-trial)
    out = cli(world, "describe", "top")
    assert [int(each) for each in re.findall(r"trial-(\d+)", out)] == [*range(29, 10, -1), 30]
    assert "... and 11 more: trainingrun trials top" in out


def test_text_stays_text_in_csv(cli):
    world = SweepWorld(sweep=search(TEXTS))
    world.run_out(lambda values: TEXTS.index(values["x"]) - 9)
    rows = list(csv.DictReader(io.StringIO(cli(world, "trials", "top", "-o", "csv"))))
    assert [row["parameters.x"] for row in rows] == [
        "'=1+1",
        "' @sum(A1)",
        "'-inf",
        TEXTS[3],
        "'+red",
        "-0.5",
    ]
    assert rows[0]["metrics.score"] == "-9"
    assert [
        each["parameters"]["x"] for each in json.loads(cli(world, "trials", "top", "-o", "json"))
    ] == TEXTS


def test_a_deleted_bayesian_trial_keeps_its_values_and_objective(cli):
    world = SweepWorld(sweep=search([1, 2, 3], strategy="Bayesian", maxTrials=3))
    world.run_out(lambda values: values["x"] / 10)
    for trial in range(3):
        world.delete(trial)
    records = json.loads(cli(world, "trials", "top", "-o", "json"))
    assert [(each["parameters"]["x"], each["objective"]) for each in records] == [
        (1, "0.1"),
        (2, "0.2"),
        (3, "0.3"),
    ]


def test_a_pipeline_shows_the_trials_of_its_sweep(cli):
    world = SweepWorld(steps=[{"name": "tune", "sweep": search([7, 8])}, {"name": "other"}])
    world.succeed(0, world.sweep_of("tune"), score=1)
    assert re.search(
        r"Trials of tune\n.*\n +trial-0 \(best\) +Succeeded +1 +7", cli(world, "describe", "top")
    )
    assert "trial-1 " in cli(world, "trials", "top")
    assert "is not a sweep" in cli(world, "trials", world.sweep_of("other"), status=1)
