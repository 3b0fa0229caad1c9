"""train-here-serve-there.yaml from Python: tunes a TensorFlow function on a chief and a worker, and registers the best.

The function travels with its folder, so no ConfigMap is made and no image is built. Set-up: docs/how-to/examples.md.
"""

import argparse
import sys
from pathlib import Path

from trainingrun import Client

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "trainer_image"))

from train_tf import train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--namespace")
parser.add_argument("--trials", type=int, default=14)
options = parser.parse_args()

sweep = Client(namespace=options.namespace).submit(
    train,
    name="train-here-serve-there",
    framework="TensorFlow",
    image="tensorflow/tensorflow:2.20.0",
    requirements=["mlflow", "mlxtend"],
    parameters={"epochs": 20},
    nodes=2,
    resources={"requests": {"cpu": 1}, "limits": {"memory": "2Gi"}},
    sweep={
        "strategy": "Bayesian",
        "parameters": [
            {"name": "lr", "min": 0.001, "max": 0.3, "scale": "Log"},
            {"name": "momentum", "min": 0.5, "max": 0.9, "step": 0.1},
            {"name": "batch_size", "min": 20, "max": 100, "type": "Integer", "step": 20},
        ],
        "objective": {"metric": "accuracy", "direction": "Maximize", "goal": 0.96},
        "early_stopping": {"rule": "Halving", "min_steps": 2},
        "max_trials": options.trials,
        "parallelism": 2,
    },
    gates=[{"metric": "accuracy", "min": 0.9}],
    register={"name": "mnist-tf", "alias": "best"},
)
best = sweep.wait()
print(f"{best.model.reference} scores {best.metrics['accuracy']:.3f} with {best.parameters}")
print(f"To serve it: trainingrun model manifest {best.output_uri} --image trainingrun/trainer")
