import numpy as np
import pytest
import requests

from harness import IMAGE, Kube, eventually, free_port
from harness.examples import EXAMPLES, PATIENCE, TRAINER, Example, metrics, python_form
from harness.kube import Recorder


@pytest.fixture
def there(cloud, ns, namespace):
    """A namespace of the other cluster, which has the keys to home's bucket."""
    there = namespace(cloud, hint="serving")
    keys = Kube(ns.kubeconfig, "default").get("secrets", "trainingrun-s3")["data"]
    there.patch("secrets", "trainingrun-s3", {"data": keys})
    return there


def test_the_best_trial_is_served_on_another_cluster(ns, there, short, monkeypatch, record_property):
    home, example = ns.cluster, Example("train-here-serve-there")
    if short:
        example.spec["parameters"]["epochs"] = 8
        example.spec["sweep"]["maxTrials"] = 2
    ns.kubectl("apply", "-f", EXAMPLES / "setup" / "quota.yaml")
    ns.recorders["quota"] = quota = Recorder(ns, "resourcequotas")
    files = [f"--from-file={TRAINER / name}" for name in ("train_tf.py", "mnist.py")]
    ns.kubectl("create", "configmap", "mnist-code", *files)
    run = example.apply(ns)
    status = run.wait("Succeeded", timeout=PATIENCE)

    names = [each["metadata"]["name"] for each in ns.list("trainingruns")]
    trials = {name: ns.run(name) for name in names if name != run.name}
    assert len(trials) == status["sweep"]["succeeded"] + status["sweep"]["stopped"] >= 2
    assert short or status["sweep"]["stopped"]
    finished = {name: trial for name, trial in trials.items() if trial.status["phase"] == "Succeeded"}
    for trial in finished.values():
        roles = [pod["metadata"]["labels"]["training.kubeflow.org/replica-type"] for pod in trial.pods()]
        assert roles == ["chief", "worker"]
        assert trial.status["tracking"]["params"]["world_size"] == "2"
    assert any(each["status"].get("used", {}).get("limits.memory", "0") != "0" for each in quota.versions)

    eventually(lambda: sum("summary" in each.status for each in trials.values()) > 1, "a second result")
    accuracies = {
        name: metrics(trial)["accuracy"] for name, trial in trials.items() if "summary" in trial.status
    }
    best = status["sweep"]["best"]
    assert accuracies[best["run"]] == max(accuracies[name] for name in finished) > min(accuracies.values())
    source = home.mlflow.get("registered-models/alias", name="mnist-tf", alias="best")["model_version"][
        "source"
    ]
    assert source.startswith(trials[best["run"]].status["output"]["uri"])

    port = free_port()
    server = home.trainingrun(
        "model", "manifest", source, f"--image={IMAGE}", "--host=127.0.0.1", f"--port={port}"
    )
    there.kubectl("apply", "-f", "-", stdin=server.stdout)
    eventually(
        lambda: there.list("deployments")[0]["status"].get("readyReplicas"), "the server", timeout=PATIENCE
    )
    monkeypatch.syspath_prepend(TRAINER)
    import mnist

    held_out = mnist.load()[1]
    with requests.Session() as http:
        http.trust_env = False
        answer = http.post(f"http://127.0.0.1:{port}/invocations", json={"inputs": held_out.pixels.tolist()})
    there.delete("deployments")
    assert answer.ok, answer.text
    served = np.mean(np.argmax(answer.json()["predictions"], axis=1) == held_out.labels)
    assert served >= 0.9
    assert served == pytest.approx(accuracies[best["run"]], abs=0.0011)
    record_property(
        example.name,
        f"best of trials {status['sweep']['trials']} {best['parameters']}, served accuracy {served:.3f}",
    )


@pytest.mark.long
def test_the_python_form_tunes_and_registers(ns, record_property):
    ns.kubectl("apply", "-f", EXAMPLES / "setup" / "quota.yaml")
    printed = python_form(ns, "train_here_serve_there", "--trials=3")
    status = ns.run("train-here-serve-there").status
    assert float(status["sweep"]["best"]["value"]) >= 0.9
    assert f"{status['model']['reference']} scores {float(status['sweep']['best']['value']):.3f}" in printed
    assert f"trainingrun model manifest {status['output']['uri']}" in printed
    record_property("train_here_serve_there.py", f"accuracy {float(status['sweep']['best']['value']):.3f}")
