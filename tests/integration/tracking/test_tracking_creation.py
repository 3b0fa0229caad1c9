"""Making experiments and runs, once each."""

import asyncio
import uuid
from dataclasses import replace

import pytest

from harness.tracker_scene import AWKWARD

# One server for the whole folder.
pytestmark = pytest.mark.xdist_group("tracking")


@pytest.mark.case(28)
async def test_twenty_runs_race_to_make_one_experiment(scene, mlflow):
    name = f"{AWKWARD} {uuid.uuid4()}"
    readings = await asyncio.gather(
        *(scene.tracker.create_run(scene.target(experiment=name)) for _ in range(20))
    )
    experiment = mlflow.get("experiments/get-by-name", experiment_name=name)["experiment"]
    assert [reading.problem for reading in readings] == [None] * 20
    assert {reading.results.experiment_id for reading in readings} == {experiment["experiment_id"]}


@pytest.mark.case(28)
async def test_a_deleted_experiment_is_reported_with_the_way_to_restore_it(scene, mlflow):
    experiment_id = mlflow.post("experiments/create", name="deleted")["experiment_id"]
    mlflow.post("experiments/delete", experiment_id=experiment_id)
    problem = (await scene.tracker.create_run(scene.target(experiment="deleted"))).problem
    assert (problem.reason, problem.permanent) == ("ExperimentDeleted", True)
    assert f"mlflow experiments restore -x {experiment_id}" in problem.message


async def test_an_experiment_name_that_mlflow_refuses_is_a_permanent_problem(scene):
    problem = (await scene.tracker.create_run(scene.target(experiment="x" * 600))).problem
    assert (problem.reason, problem.permanent) == ("ExperimentRefused", True)


@pytest.mark.case(40)
async def test_a_run_whose_creation_went_unanswered_is_found_not_made_again(scene, mlflow, gateway):
    target = scene.target()
    gateway.lose_answer_to = "runs/create"
    assert (await scene.tracker.create_run(target)).problem
    run_id = (await scene.tracker.create_run(target)).results.run_id

    [run] = mlflow.runs_of(target.uid)
    assert (run["run_id"], run["run_name"], run["tags"]["team"]) == (run_id, "mnist", AWKWARD)
    scene.log(run_id, loss=1)
    scene.tracker.follow(replace(target, run_id=run_id))
    await scene.shows(target, loss=1)


async def test_racing_creators_leave_only_runs_that_they_handed_out(scene, mlflow):
    target = scene.target()
    readings = await asyncio.gather(*(scene.tracker.create_run(target) for _ in range(3)))
    assert {run["run_id"] for run in mlflow.runs_of(target.uid)} == {each.results.run_id for each in readings}
