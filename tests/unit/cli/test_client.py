"""The client's typed errors and patches, and the completion of names, over HTTP."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import ANY

import pytest

from trainingrun.cli import commands
from trainingrun.cli.main import COMMANDS, main
from trainingrun.client import errors
from trainingrun.client.cluster import Connection
from trainingrun.client.doctor import run_checks
from trainingrun.client.runs import get_run


def run(name, phase="Running", **spec):
    status = {
        "phase": phase,
        "reason": "Training" if phase == "Running" else "Completed",
        "observedGeneration": 1,
    }
    return {"metadata": {"name": name, "uid": f"uid-{name}", "generation": 1}, "spec": spec, "status": status}


RUNS = {
    each["metadata"]["name"]: each
    for each in (run("high"), run("held", suspend=True), run("gone", cancel=True), run("done", "Succeeded"))
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        last, code = path.rpartition("/")[2], 200
        if last.isdecimal():
            code, body = int(last), {"message": "no", "details": {"kind": "trainingruns", "name": last}}
        elif last == "namespaces":
            body = {"metadata": {}, "items": [{"metadata": {"name": "team"}}]}
        elif last == "trainingruns":
            body = {"metadata": {}, "items": list(RUNS.values()) if "/team/" in path else []}
        else:
            body = RUNS[last]
        self.send_response(code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_PATCH(self):
        self.server.patches.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.do_GET()

    def log_message(self, *_):
        pass


def kubeconfig(folder, port):
    (folder / "config").write_text(
        "current-context: a\ncontexts: [{name: a, context: {cluster: a}}]\n"
        f"clusters: [{{name: a, cluster: {{server: 'http://127.0.0.1:{port}'}}}}]"
    )
    return str(folder / "config")


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.patches = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path, server.server_port))
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("code", "kind", "transient"),
    [
        (401, errors.Unauthorized, False),
        (403, errors.Forbidden, False),
        (404, errors.NotFound, False),
        (409, errors.WriteConflict, False),
        (429, errors.ClusterError, True),
        (503, errors.ClusterError, True),
    ],
)
def test_a_refusal_has_its_own_type(server, capsys, code, kind, transient):
    with pytest.raises(errors.ClusterError) as raised:
        get_run(Connection(), str(code))
    assert (type(raised.value), raised.value.code, raised.value.transient) == (kind, code, transient)
    assert capsys.readouterr() == ("", "")


def test_no_answer_and_no_kubeconfig_have_their_own_types(tmp_path):
    with pytest.raises(errors.Unreachable) as raised:
        get_run(Connection(kubeconfig=kubeconfig(tmp_path, 1)), "high")
    assert raised.value.__cause__ is not None
    with pytest.raises(errors.BadKubeconfig):
        Connection(kubeconfig=str(tmp_path / "absent"))


@pytest.mark.parametrize(
    ("command", "name", "said", "patch"),
    [
        ("suspend", "high", "suspended", {"suspend": True}),
        ("suspend", "held", "unchanged: it is suspended already", None),
        ("resume", "held", "resumed", {"suspend": None}),
        ("resume", "high", "unchanged: it is not suspended", None),
        ("cancel", "high", "cancelled", {"cancel": True}),
        ("cancel", "gone", "unchanged: it is cancelled already", None),
        ("cancel", "done", "unchanged: it has ended (Completed). `trainingrun rerun` trains it again", None),
        ("rerun", "done", "will train again", {"rerun": ANY, "suspend": None, "cancel": None}),
        ("rerun", "high", "will train again, once the running attempt has ended", ANY),
    ],
)
def test_a_control_is_one_patch_or_a_reason(server, capsys, command, name, said, patch):
    assert main([command, name]) == 0
    assert capsys.readouterr() == (f"trainingrun.trainingrun.dev/{name} {said}\n", "")
    assert server.patches == ([{"metadata": {"uid": f"uid-{name}"}, "spec": patch}] if patch else [])


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["logs", "-n", "team", "h"], ["high", "held"]),
        (["-n", "team", "cancel", "high", "h"], ["held"]),
        (["checkpoint", "pull", "--namespace", "=", "team", "d"], ["done"]),
        (["logs", ""], []),
        (["logs", "-n", ""], ["team"]),
        (["-n", "t"], ["team"]),
        (["completion", "z"], ["zsh"]),
    ],
)
def test_names_are_completed_from_the_cluster(server, capsys, words, offered):
    assert main(["completion", "--for", "--", *words]) == 0
    assert capsys.readouterr() == ("".join(f"{word}\n" for word in offered), "")


def test_bash_completes_a_run_s_name_with_the_printed_script(server):
    script = """
        source <(trainingrun completion bash)
        COMP_LINE='trainingrun logs -n team hi' COMP_TYPE=9
        COMP_POINT=${#COMP_LINE}
        $(complete -p trainingrun | sed 's/.*-F //') hi team
        echo ${COMPREPLY[@]}
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output([shutil.which("bash"), "-c", script], env=env, text=True) == "high\n"


def test_each_command_is_one_file_of_its_name():
    assert {path.stem for path in Path(commands.__file__).parent.glob("[a-z]*.py")} == set(COMMANDS)


@pytest.mark.parametrize(
    ("served", "defaults", "state", "detail"),
    [
        (
            ["TFJob", "MPIJob", "PyTorchJob"],
            "",
            "ok",
            "Kubeflow's CRDs (PyTorchJob, TFJob), and the Job engine",
        ),
        ([], "engine: Job", "ok", "the Job engine; Kubeflow is not installed, and is not needed"),
        (
            [],
            "engine: TrainingOperator",
            "fail",
            "engine: TrainingOperator needs Kubeflow, which is not installed. Install it, or use engine: Job",
        ),
    ],
)
def test_doctor_finds_the_engines_by_their_kinds(monkeypatch, served, defaults, state, detail):
    answers = {
        "/version": {"gitVersion": "v1"},
        "/api/v1/namespaces/ns": {},
        "/apis/kubeflow.org": {"versions": [{"version": "v1"}]},
        "/apis/trainer.kubeflow.org": {},
        "/apis/jobset.x-k8s.io": {},
        "/apis/kubeflow.org/v1": {"resources": [{"kind": kind} for kind in served]},
    }

    class Answering(Connection):
        def __init__(self):
            self.namespace, self.host = "ns", "here"

        def send(self, method, path, *_, **__):
            if path not in answers:
                raise errors.Forbidden(403, "no")
            return answers[path]

    monkeypatch.setenv("TRAININGRUN_DEFAULTS", defaults)
    results = dict(run_checks(Answering()))
    assert (results["engine"], results["GPUs"].state) == ((state, detail), "unknown")
