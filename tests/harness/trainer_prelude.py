# Put in front of every `Namespace.python` script: a stand-in for `import mlflow`, which takes two seconds.
import json
import os
import signal
import sys
import time
import urllib.error
import urllib.parse
import urllib.request

# As a container's first process, Python would otherwise ignore SIGTERM.
signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
sys.stdout.reconfigure(line_buffering=True)

ATTEMPT = int(os.environ["TRAININGRUN_ATTEMPT"])
RANK = int(os.environ.get("RANK", "0"))
ROLE = json.loads(os.environ.get("TF_CONFIG", "{}")).get("task", {}).get("type")
PARAMETERS = json.loads(os.environ.get("TRAININGRUN_PARAMETERS", "{}"))


def wait_for(name):
    while not os.path.exists(os.path.join(os.environ["TEST_SIGNALS"], name)):
        time.sleep(0.2)


def forever():
    time.sleep(3600)


def mlflow(endpoint, body=None):
    url = f"{os.environ['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/{endpoint}"
    data = body and json.dumps(body).encode()
    with urllib.request.urlopen(
        urllib.request.Request(url, data, {"Content-Type": "application/json"})
    ) as answer:
        return json.load(answer)


def run_id():
    """The MLflow run, opened on first use as MLflow's own client would."""
    if "MLFLOW_RUN_ID" not in os.environ:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "Default")
        try:
            mlflow("experiments/create", {"name": name})
        except urllib.error.HTTPError as error:
            if b"RESOURCE_ALREADY_EXISTS" not in error.read():
                raise
        found = mlflow("experiments/get-by-name?" + urllib.parse.urlencode({"experiment_name": name}))
        tags = json.loads(os.environ.get("MLFLOW_RUN_CONTEXT", "{}"))
        run = {
            "experiment_id": found["experiment"]["experiment_id"],
            "start_time": int(time.time() * 1000),
            "tags": [{"key": key, "value": value} for key, value in tags.items()],
        }
        os.environ["MLFLOW_RUN_ID"] = mlflow("runs/create", run)["run"]["info"]["run_id"]
    return os.environ["MLFLOW_RUN_ID"]


def log_metric(key, value, step=0):
    now = int(time.time() * 1000)
    mlflow(
        "runs/log-metric", {"run_id": run_id(), "key": key, "value": value, "step": step, "timestamp": now}
    )


def log_param(key, value):
    mlflow("runs/log-parameter", {"run_id": run_id(), "key": key, "value": str(value)})
