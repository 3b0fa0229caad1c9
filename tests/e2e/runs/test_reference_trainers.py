"""The main job: real training on two nodes, with the result in status."""

import pytest

PLAIN, TORCHRUN = ["python", "train.py"], ["python", "-m", "torch.distributed.run", "train.py"]


@pytest.mark.parametrize(
    ("framework", "engine", "command"),
    [
        pytest.param("PyTorch", "TrainingOperator", PLAIN, marks=pytest.mark.slow),
        pytest.param("PyTorch", "Job", TORCHRUN, marks=pytest.mark.both_tiers),
        pytest.param(
            "TensorFlow", "TrainingOperator", ["python", "train_tf.py"], marks=pytest.mark.both_tiers
        ),
        pytest.param("TensorFlow", "Job", ["python", "train_tf.py"], marks=pytest.mark.slow),
    ],
    ids=["pytorchjob", "pytorch-on-job", "tfjob", "tensorflow-on-job"],
)
def test_two_nodes_learn_mnist_and_status_says_what_mlflow_holds(ns, framework, engine, command):
    run = ns.apply(
        {
            "framework": framework,
            "engine": engine,
            "command": command,
            "nodes": 2,
            "parameters": {"epochs": 5, "lr": 0.1, "batch-size": 100},
            "gates": [{"metric": "accuracy", "min": 0.9}],
        }
    )
    status = run.wait("Succeeded", "Completed", timeout=400)

    [held] = run.mlflow_runs()
    tracking = status["tracking"]
    assert {key: float(value) for key, value in tracking["metrics"].items()} == pytest.approx(held["metrics"])
    assert tracking["params"] == held["params"]
    assert (tracking["runId"], tracking["experimentId"]) == (held["run_id"], held["experiment_id"])
    assert tracking["url"].endswith(f"/#/experiments/{held['experiment_id']}/runs/{held['run_id']}")
    assert tracking["artifactUri"] == held["artifact_uri"]

    assert held["status"] == "FINISHED"
    assert held["metrics"]["accuracy"] > 0.9
    assert (held["params"]["world_size"], held["params"]["lr"]) == ("2", "0.1")
    assert f"accuracy={held['metrics']['accuracy']:.4g}" in ns.kubectl("get", "trun").stdout
