import base64

import numpy as np
import pytest
from PIL import Image

from harness.examples import PATIENCE, TRAINER, Example, metrics, script
from harness.mlflow_gateway import MlflowGateway

WORDS = "zero one two three four five six seven eight nine".split()  # noqa: SIM905


@pytest.fixture
def share_right(monkeypatch):
    """Judges a sheet whose columns should show 0 to 9, by a classifier that has seen only real digits."""
    monkeypatch.syspath_prepend(TRAINER)
    import mnist
    from sklearn.svm import SVC

    judge = SVC(C=5).fit(*mnist.load()[0])

    def score(picture):
        pixels = np.asarray(Image.open(picture)).reshape(-1, 28, 10, 28).transpose(0, 2, 1, 3) / 255
        return np.mean(judge.predict(pixels.reshape(-1, 784)).reshape(-1, 10) == np.arange(10))

    return score


def test_the_cascade_draws_the_digit_that_the_caption_names(ns, short, kept, share_right, record_property):
    home, example = ns.cluster, Example("text-to-image")
    if short:
        example.spec["parameters"]["steps"] = 200
    script(home, "sample_data.py", "captions", example.spec["inputs"][0]["uri"])
    ns.create("secrets", "mlflow", stringData={"username": "ada", "password": "lovelace"})
    with MlflowGateway(home.mlflow.uri, f"Basic {base64.b64encode(b'ada:lovelace').decode()}") as guarded:
        ns.set_defaults(tracking={"uri": guarded.url})
        run = example.apply(ns)
        status = run.wait("Succeeded", timeout=PATIENCE)

    [pod] = run.pods()
    trainer = pod["spec"]["containers"][0]
    assert status["job"]["kind"] == "PyTorchJob"
    assert trainer["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert {"name": "TRAININGRUN_INPUT_SHARDS", "value": example.spec["inputs"][0]["uri"]} in trainer["env"]

    run_id = status["tracking"]["runId"]
    live = [each.get("tracking", {}) for each in run.statuses() if each["reason"] == "Training"]
    for loss in ("base_loss", "super_resolution_loss"):
        assert any(loss in each.get("metrics", {}) for each in live)
        history = home.mlflow.get("metrics/get-history", run_id=run_id, metric_key=loss)["metrics"]
        assert metrics(run)[loss] < max(point["value"] for point in history) / 2

    logged = home.mlflow.get("artifacts/list", run_id=run_id, path="samples")
    assert f"samples/step-{example.spec['parameters']['steps']:06}.png" in [
        f["path"] for f in logged["files"]
    ]
    version = home.mlflow.get("registered-models/alias", name="text-to-image", alias="candidate")
    home.trainingrun("model", "pull", version["model_version"]["source"], kept)
    right = share_right(kept / "samples.png")
    assert right >= (0.8 if short else 0.9)
    record_property(example.name, f"{right:.0%} of 80 samples show the caption's digit: {kept}/samples.png")

    if not short:
        captions = [f"the digit {word}" for word in WORDS]
        script(home, "-m", "text_to_image.draw", kept / "cascade.safetensors", kept / "drawn.png", *captions)
        assert share_right(kept / "drawn.png") >= 0.9
