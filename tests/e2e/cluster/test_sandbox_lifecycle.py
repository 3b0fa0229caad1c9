"""Starting and stopping sandboxes, as a user does."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from harness import Cluster
from harness.cluster import TRAININGRUN
from harness.kube import ApiError, Kube
from harness.paths import ROOT
from harness.waiting import eventually

pytestmark = pytest.mark.sandbox

FOREVER = ["sh", "-c", "setsid sleep 3600 & echo detached; wait"]

CLIENT_AND_DASHBOARD = """
import re, subprocess, sys, urllib.request
from trainingrun import Client

def double(x):
    return 2 * x

client = Client.local()
starter, doubled = client.submit("trainingrun.yaml"), client.submit(double, name="double", parameters={"x": 21})
starter.wait().download("out")
print("returned", doubled.wait(progress=False).value)

command = [sys.executable, "-m", "trainingrun", "ui", "--no-browser", "--kubeconfig", client.kubeconfig]
ui = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
try:
    address = ui.stdout.readline().strip()
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    while "/runs/" not in (page := browser.open(address).read().decode()):
        pass
    for file in [*re.findall('"/(static/.*?)"', page), "static/charts.js", "static/plotly.js"]:
        assert browser.open(address.partition("?")[0] + file).read()
finally:
    ui.terminate()
    ui.wait()
print("listed:", *sorted(re.findall('href="/runs/default/(.*?)"', page)))
"""


class Desk:
    """A user's folder. Its TMPDIR is inherited by all that they start, which shows what is left behind."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        self.env = os.environ | {"TMPDIR": str(self.temporary)}

    def start(self, *command: str | Path) -> subprocess.Popen[str]:
        return subprocess.Popen(
            command,
            env=self.env,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # ignored in a background job
        )

    def run(self, *command: str | Path, status: int = 0) -> str:
        process = self.start(*command)
        output = process.communicate()[0]
        assert process.returncode == status, output
        return output

    def write_run(self, **spec: object) -> str:
        run = {
            "apiVersion": "trainingrun.dev/v1alpha1",
            "kind": "TrainingRun",
            "metadata": {"name": "r", "namespace": "team"},
        }
        (self.folder / "run.yaml").write_text(yaml.safe_dump(run | {"spec": {"image": "any", **spec}}))
        return "run.yaml"

    def processes(self) -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("TMPDIR", "").startswith(str(self.temporary))
        ]

    def leftovers(self) -> list[object]:
        return [process.info["cmdline"] for process in self.processes()] + list(self.temporary.iterdir())


@pytest.fixture
def desk() -> Iterator[Desk]:
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        desk = Desk(Path(folder))
        yield desk
        for process in desk.processes():
            with suppress(psutil.Error):
                process.kill()


def read_until(process: subprocess.Popen[str], text: str) -> None:
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, f"ended before {text!r}:\n{seen}"
        seen += line


def test_a_second_sandbox_runs_beside_the_first_and_down_leaves_nothing(cluster: Cluster, desk: Desk) -> None:
    desk.env |= cluster.env | {"TMPDIR": str(desk.temporary)}  # as after sourcing the first one's env
    folder = desk.folder / "my sandbox"
    up = [*TRAININGRUN, "sandbox", "up", "--dir", folder, "--no-operator", "--no-kubeflow-stand-in"]
    desk.run(*up)
    second = Cluster(folder)
    assert "already running" in desk.run(*up, status=1)

    assert "No resources" in second.kubectl("get", "pytorchjobs,tfjobs,trainingruns").stderr
    commands = [process.info["cmdline"] for process in desk.processes()]
    assert not [words for words in commands if {"trainingrun.sandbox.standin", "operator"} & set(words)]
    operator = Kube(Path(second.env["TRAININGRUN_OPERATOR_KUBECONFIG"]), "default")
    assert operator.get("secrets", "trainingrun-s3")
    with pytest.raises(ApiError, match="403"):
        operator.list("secrets")
    second.s3.put_object(Bucket="trainingrun", Key="only-in-the-second", Body=b"x")
    assert not cluster.s3.list_objects_v2(Bucket="trainingrun", Prefix="only-in-the-second")["KeyCount"]
    second.kubectl("run", "p", "--image=any", "--command", "--", *FOREVER)
    eventually(lambda: second.kubectl("logs", "p", check=False).stdout, "the pod's detached process")

    desk.run(*TRAININGRUN, "sandbox", "down", "--dir", folder)
    assert desk.leftovers() == []
    assert sorted(path.name for path in folder.iterdir()) == ["logs", "sandbox.lock"]
    assert len(cluster.kube.list("nodes")) >= 2
    assert "No sandbox" in desk.run(*TRAININGRUN, "sandbox", "down", "--dir", folder)


def test_a_folder_with_other_files_is_refused_and_left_alone(desk: Desk) -> None:
    (desk.folder / "data").mkdir()
    assert "holds other files" in desk.run(*TRAININGRUN, "sandbox", "up", "--dir", ".", status=1)
    desk.run(*TRAININGRUN, "sandbox", "down", "--dir", ".")
    assert sorted(path.name for path in desk.folder.iterdir()) == ["data", "tmp"]


def test_what_a_killed_supervisor_leaves_is_found_and_ended(desk: Desk) -> None:
    command = desk.start(*TRAININGRUN, "sandbox", "up", "--dir", "s")
    eventually(lambda: len(desk.processes()) >= 6, "the servers to be started")
    os.kill(int((desk.folder / "s" / "sandbox.lock").read_text()), signal.SIGKILL)
    assert "stopped while starting" in command.communicate()[0]
    assert desk.leftovers() == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_a_local_run_that_is_killed_takes_its_sandbox_with_it(desk: Desk, number: int) -> None:
    with desk.start(*TRAININGRUN, "run", "--local", desk.write_run(command=FOREVER)) as command:
        eventually(lambda: len(desk.processes()) >= 6, "the servers to be started")
        command.send_signal(number)
    eventually(lambda: not desk.leftovers(), "the sandbox to end", timeout=60)


def test_ctrl_c_during_training_leaves_nothing(desk: Desk) -> None:
    command = desk.start(*TRAININGRUN, "run", "--local", desk.write_run(command=FOREVER))
    read_until(command, "| detached")
    os.killpg(command.pid, signal.SIGINT)
    assert "Traceback" not in command.communicate()[0]
    assert (command.returncode, desk.leftovers()) == (130, [])


def test_a_wrong_manifest_is_refused_before_anything_starts(desk: Desk) -> None:
    output = desk.run(*TRAININGRUN, "run", "--local", desk.write_run(nodse=2), status=1)
    assert "run.yaml:" in output
    assert "Starting" not in output


def test_the_demo_trains_on_two_nodes_and_ends_on_its_result(desk: Desk) -> None:
    output = desk.run(*TRAININGRUN, "run", "--local", ROOT / "examples" / "demo.yaml")
    assert "pytorchjob.kubeflow.org/mnist-" in output
    assert "world_size=2" in output
    assert output.count("mnist: metrics accuracy=") > 1
    name, phase, _, result, *_ = output.splitlines()[-1].split()
    assert (name, phase) == ("mnist", "Succeeded")
    assert float(result.removeprefix("accuracy=")) > 0.9
    assert desk.leftovers() == []


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installation_outside_the_checkout_trains_and_shows_the_starter(desk: Desk, source: str) -> None:
    project = desk.folder / "project"
    for name in ("operator", "trainer_image"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        desk.run(sys.executable, "-m", "build", "--no-isolation", "--outdir=dist", project)
        [package] = (desk.folder / "dist").glob("*.whl")
    else:
        git = ["git", "-C", project, "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "all"]):
            desk.run(*git, *words)
        package = f"git+{project.as_uri()}"

    # The new environment borrows this one's libraries; a plain path does not bring the editable install.
    venv.create(desk.folder / "venv", symlinks=True)
    [packages] = (desk.folder / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(psutil.__file__).parents[1]))
    programs = desk.folder / "venv" / "bin"
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    desk.run(programs / "python", "-m", "pip", "install", *offline, package)
    shutil.rmtree(project)
    assert str(packages) in desk.run(programs / "python", "-c", "import trainingrun; print(trainingrun)")

    assert (packages / "trainingrun" / "py.typed").exists()

    desk.run(programs / "trainingrun", "init")
    (desk.folder / "notebook.py").write_text(CLIENT_AND_DASHBOARD)
    output = desk.run(programs / "python", "notebook.py")
    assert output.splitlines()[-2:] == ["returned 42", "listed: digits double"]
    assert (desk.folder / "out" / "model.pkl").stat().st_size
    assert desk.leftovers() == []
