"""Bayesian sweeps, early stopping, and pipelines that tune."""

import pytest

from harness import eventually

# The bad trial logs once and trains on, so nothing about it changes that would wake its sweep.
LAGGING = """
log_metric("score", PARAMETERS["x"], 1)
if not PARAMETERS["x"]:
    forever()
log_metric("score", PARAMETERS["x"], 2)
"""
WRITES = """
log_metric("score", -abs(PARAMETERS["layers"] - 3))
json.dump({"note": "$(HOME) x", "layers": 9}, open(os.environ["TRAININGRUN_OUTPUT_DIR"] + "/parameters.json", "w"))
print("given", sys.argv[1:])
"""


def test_a_lagging_trial_is_stopped_frees_its_pod_and_is_marked_in_mlflow(ns):
    sweep = {
        "parameters": [{"name": "x", "values": [1, 0]}],
        "objective": {"metric": "score"},
        "earlyStopping": {"rule": "Halving"},
        "maxFailedTrials": 0,
    }
    status = ns.python(LAGGING, sweep=sweep).wait("Succeeded")["sweep"]
    assert (status["trials"], status["stopped"], status["failed"]) == ("sx", 1, 0)
    trial = ns.run(ns.list("trainingruns", "trainingrun.dev/trial=1")[0]["metadata"]["name"])
    why = "Stopped early by Halving on score: it was 0 at step 1, behind 1 of 1 other trials."
    assert trial.status["message"] == why
    eventually(lambda: not trial.pods(), "its pod to go")
    eventually(lambda: trial.mlflow_runs()[0]["status"] == "KILLED", "its MLflow run to be closed")
    assert trial.mlflow_runs()[0]["tags"]["trainingrun.dev/stopped"] == why


@pytest.mark.sandbox
def test_one_manifest_tunes_trains_and_registers(ns):
    ns.use_storage()
    sweep = {
        "strategy": "Bayesian",
        "parameters": [{"name": "layers", "min": 2, "max": 3, "type": "Integer"}],
        "objective": {"metric": "score"},
        "maxTrials": 20,
        "parallelism": 2,
    }
    steps = [
        {"name": "tune", "sweep": sweep},
        {"name": "prepare"},
        {"name": "train", "parametersFrom": [{"step": "prepare"}, {"step": "tune"}]},
    ]
    register = {"name": ns.name, "step": "tune"}
    run = ns.python(WRITES, steps=steps, parameters={"layers": 1}, register=register)
    status = run.wait("Succeeded")
    tune, _, train = (ns.run(step["run"]) for step in status["steps"])
    assert "given ['--layers=3', '--note=$(HOME) x']" in ns.log(train.pods()[0])
    best = ns.run(tune.status["sweep"]["best"]["run"]).status
    found = ns.cluster.mlflow.get("model-versions/search", filter=f"name = '{ns.name}'")["model_versions"]
    assert [version["run_id"] for version in found] == [best["tracking"]["runId"]]
    assert tune.mlflow_runs()[0]["tags"]["mlflow.parentRunId"] == status["tracking"]["runId"]
    assert "[tune/trial-1/" in ns.cluster.trainingrun("logs", run.name, "-n", ns.name).stdout
