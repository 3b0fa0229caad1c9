"""`trainingrun.Client` on a cluster. The functions are nested, so that this folder does not travel with them."""

import os
import re
import signal
import subprocess
import sys

import nbformat
import pytest
import yaml
from nbclient import NotebookClient

from harness import IMAGE, ROOT, Proxy, eventually
from harness.namespace import PYTHON_PRELUDE
from trainingrun import CannotTravel, Client, RunFailed, TrainingRunError, WaitTimedOut
from trainingrun.api.spec import Spec
from trainingrun.client.code.code_archive import chosen_files

pytestmark = pytest.mark.sandbox


@pytest.fixture
def client(ns):
    return Client(kubeconfig=ns.kubeconfig, namespace=ns.name)


def script(text):
    return {"image": IMAGE, "command": ["python", "-c", PYTHON_PRELUDE + text], "parameter_style": "None"}


def test_a_function_trains_once_and_returns_the_leaders_value(ns, client, tmp_path, monkeypatch):
    def train(lr, layers):
        print("rank", os.environ["RANK"], "\x1b[31mred")
        with open(os.path.join(os.environ["TRAININGRUN_OUTPUT_DIR"], "weights"), "w") as file:
            file.write(repr(lr))
        return {"rank": os.environ["RANK"], "layers": layers}

    ns.use_storage()
    options = {
        "name": "fit",
        "image": IMAGE,
        "nodes": 2,
        "parameters": {"lr": 1.0, "layers": {"a": "$(RANK)"}},
    }
    run = client.submit(train, **options)
    assert sorted(run.logs(follow=True)) == ["[master-0] rank 0 red", "[worker-0] rank 1 red"]
    result = run.wait()
    assert result.value == {"rank": "0", "layers": {"a": "$(RANK)"}}
    assert repr(result.parameters) == repr({"layers": {"a": "$(RANK)"}, "lr": 1.0})
    monkeypatch.chdir(tmp_path)
    assert (result.download("model") / "weights").read_text() == "1.0"
    (tmp_path / "code.py").touch()
    assert chosen_files(tmp_path) == [tmp_path / "code.py"]
    assert list(run.logs(rank=1, prefix=False)) == ["rank 1 red"]

    assert client.submit(train, **options) == run == client.get("fit")
    assert ns.get("trainingruns", "fit")["metadata"]["generation"] == 1
    run.delete()
    with pytest.raises(TrainingRunError, match="was deleted"):
        run.wait()


def test_a_failure_is_raised_with_the_remote_traceback(ns, client):
    def helper():
        raise ValueError("the loss is NaN")

    def train():
        helper()

    ns.use_storage()
    with pytest.raises(RunFailed) as failed:
        client.submit(train, image=IMAGE).wait()
    assert (failed.value.reason, failed.value.name[:6]) == ("TrainerFailed", "train-")
    assert re.search(
        r"in train\n.*in helper\n.*ValueError: the loss is NaN", failed.value.remote_traceback, re.DOTALL
    )
    assert "ValueError: the loss is NaN" in str(failed.value)


def test_mistakes_are_refused_before_anything_is_stored(ns, client):
    def train(lr): ...

    for options, error, message in [
        ({"parameters": {"rate": 1}}, CannotTravel, "cannot be called with these"),
        ({"parameters": {"lr": object()}}, CannotTravel, r"parameters\['lr'\] is a object"),
        ({"parameters": {"lr": 1}, "node": 2}, TrainingRunError, r"^spec\.node: .*nodes"),
        ({"parameters": {"lr": 1}, "command": ["x"]}, CannotTravel, "its own command"),
        ({"sweep": {"parameters": {"lr": [1]}}}, TrainingRunError, "sweep.parameters must be a list"),
        ({"parameters": {"lr": 1}}, TrainingRunError, "needs storage"),
    ]:
        with pytest.raises(error, match=message):
            client.submit(train, image=IMAGE, **options)
    step = {"name": "a", "function": train, "parameters": {"lr": None}}
    with pytest.raises(CannotTravel, match="the pipeline's would replace it"):
        client.submit(image=IMAGE, parameters={"lr": 1}, steps=[step])
    assert ns.list("trainingruns") == []


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_manifest_as_a_file_a_dict_or_a_spec(ns, client, tmp_path):
    ns.use_storage()
    spec = {"image": IMAGE, "command": ["sh", "hello.sh"], "parameters": {"a": 1, "b": 1}}
    body = {
        "apiVersion": "trainingrun.dev/v1alpha1",
        "kind": "TrainingRun",
        "metadata": {"name": "file"},
        "spec": spec,
    }
    (tmp_path / "hello.sh").write_text('echo "$@"')
    (tmp_path / "run.yaml").write_text("\ufeff" + yaml.safe_dump(body), newline="\r\n")
    run = client.submit(tmp_path / "run.yaml", code=tmp_path, parameters={"b": 2}, labels={"team": "x"})
    client.submit(body, name="dict", suspend=True)
    client.submit(Spec(image=IMAGE, suspend=True), name="spec")
    assert body["metadata"] == {"name": "file"}
    assert (run.wait().value, list(run.logs(prefix=False))) == (None, ["--a=1 --b=2"])
    assert {each.name for each in client.list()} == {"file", "dict", "spec"}
    assert client.list("team=x") == [run]


def test_a_run_is_steered_and_its_history_spans_attempts(ns, client):
    run = client.submit(script("log_metric('loss', 1 / ATTEMPT, ATTEMPT); forever()"))
    eventually(lambda: run.metrics == {"loss": 1})
    with pytest.raises(WaitTimedOut, match="goes on"):
        run.wait(0)
    assert (run.suspend(), run.suspend()) == (True, False)
    eventually(lambda: run.phase == "Suspended")
    assert run.resume()
    eventually(lambda: run.metrics == {"loss": 0.5})
    assert [(p.attempt, p.step, p.value) for p in run.history("loss")] == [(1, 1, 1), (2, 2, 0.5)]
    assert run.cancel()
    with pytest.raises(RunFailed, match="Cancelled"):
        run.wait()
    run.rerun()
    eventually(lambda: run.status.revision == 2)


def test_wait_outlasts_an_outage_and_ctrl_c_leaves_the_run_alive(ns, tmp_path):
    run = ns.shell("forever")
    config = yaml.safe_load(ns.kubeconfig.read_text())
    with Proxy(config["clusters"][0]["cluster"]["server"]) as proxy:
        config["clusters"][0]["cluster"]["server"] = proxy.url
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        code = (
            f"import trainingrun as t; t.Client(kubeconfig='config', namespace='{ns.name}').get('run').wait()"
        )
        with subprocess.Popen(
            [sys.executable, "-c", code],
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as waiting:
            assert any("Running Training" in line for line in waiting.stderr)
            proxy.cut()
            assert any("Still waiting" in line for line in waiting.stderr)
            proxy.restore()
            assert any("Running Training" in line for line in waiting.stderr)
            waiting.send_signal(signal.SIGINT)
            assert "run goes on. To wait again: client.get('run').wait()" in waiting.stderr.read()
    assert run.status["phase"] == "Running"
    assert run.get()["metadata"]["generation"] == 1


def test_a_pipeline_of_functions_runs_only_the_edited_step_again(ns, client):
    def load(size):
        with open(os.path.join(os.environ["TRAININGRUN_OUTPUT_DIR"], "data"), "w") as file:
            file.write("x" * size)

    def submit(factor):
        def count():
            return factor * os.path.getsize(os.path.join(os.environ["TRAININGRUN_INPUT_DATA"], "data"))

        steps = [
            {"name": "load", "function": load},
            {"name": "count", "function": count, "inputs": [{"name": "data", "step": "load"}]},
        ]
        return client.submit(name="chain", image=IMAGE, parameters={"size": 3}, steps=steps)

    ns.use_storage()
    assert submit(1).wait().value == 3
    assert submit(2).wait().value == 6
    assert {name: step.status.attempt for name, step in client.get("chain").steps.items()} == {
        "load": 1,
        "count": 2,
    }
    assert (len(client.list()), len(client.list(children=True))) == (1, 3)


def test_a_sweeps_history_is_its_best_trials_or_none(client):
    sweep = {
        "parameters": [{"name": "x", "values": [3, 1]}],
        "objective": {"metric": "score", "direction": "Maximize"},
        "parallelism": 2,
    }
    run = client.submit(script("log_metric('score', PARAMETERS['x'])"), sweep=sweep)
    run.wait()
    assert [point.value for point in run.history("score")] == [3]
    run.trials[0].run.delete()
    eventually(lambda: len(client.list(children=True)) == 2)
    with pytest.raises(TrainingRunError, match=r"The best trial, .* was deleted"):
        run.history("score")


def test_a_schedule_is_made_fired_and_has_a_champion(ns, client):
    register = {"name": ns.name, "alias": "champion", "if_better": {"metric": "score"}}
    trains = script(
        "log_metric('score', 1); open(os.environ['TRAININGRUN_OUTPUT_DIR'] + '/m', 'w').write('m')"
    )
    ns.use_storage()
    schedule = client.schedule(trains, "0 0 1 1 *", name="yearly", time_zone="Asia/Tokyo", register=register)
    assert ns.get("trainingschedules", "yearly")["spec"]["timeZone"] == "Asia/Tokyo"
    assert schedule.champion is None
    run = schedule.fire()
    assert run.wait().model.alias == "champion"
    assert (schedule.champion, schedule.runs) == (run, [run])
    assert (schedule.suspend(), client.get_schedule("yearly").resume()) == (True, True)
    schedule.delete()
    assert client.list_schedules() == []


def test_the_guide_runs_as_printed(ns, tmp_path):
    ns.use_storage()
    guide = (ROOT / "docs/how-to/python.md").read_text().partition("## Pipelines")[0]
    program = "\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL))
    (tmp_path / "guide.py").write_text(program.replace("Client()", f"Client(namespace={ns.name!r})"))
    printed = ns.cluster.command(sys.executable, "guide.py", cwd=tmp_path).stdout
    assert "{'lr': 0.3}" in printed
    assert (tmp_path / "model" / "x.txt").exists()


PICKLED = """
import os, pickle
class Scaler:
    def __init__(self, factor): self.factor = factor
def fit(factor):
    with open(os.environ["TRAININGRUN_OUTPUT_DIR"] + "/scaler", "wb") as file:
        pickle.dump(Scaler(factor), file)
fitted = client.submit(fit, parameters={"factor": 1.0}).wait(progress=False).download("fitted")
loaded = pickle.loads((fitted / "scaler").read_bytes())
print("Loaded", type(loaded) is Scaler, loaded.factor)
"""


def test_the_example_notebook_runs_on_a_real_kernel(tmp_path, monkeypatch):
    # The sandbox of `Client.local()` must not be mistaken for the user's own servers.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    notebook = nbformat.read(ROOT / "examples/python/first_notebook.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(PICKLED))
    closing = [cell for cell in notebook.cells if "client.close()" in cell.source]
    notebook.cells.sort(key=closing.__contains__)
    NotebookClient(
        notebook, timeout=500, startup_timeout=180, resources={"metadata": {"path": tmp_path}}
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "Returned {'nodes': 2} with 15 epochs logged" in printed
    [there] = re.findall(r"Best \{'lr': 0.1\} scores (\S+)", printed)
    assert f"Here it scores {there}" in printed
    assert float(there) > 0.9
    assert "Loaded True 1.0" in printed
    shown = [output["data"]["text/html"] for output in outputs if "text/html" in output.get("data", {})]
    assert ["Succeeded" in html for html in shown] == [True] * 3
