"""The client's spelling of fields, its errors, and what a notebook is shown."""

import pickle
import subprocess
import sys

from trainingrun import RunFailed
from trainingrun.api.spec import Spec
from trainingrun.client.runs import RunView
from trainingrun.sdk.display import run_html, runs_html
from trainingrun.sdk.fields import manifest_fields
from trainingrun.sdk.submission import Submission

HOSTILE = "<img src=x>\x1b[31m"


def failed_run():
    status = {
        "observedGeneration": 1,
        "phase": "Failed",
        "reason": "TrainerFailed",
        "message": HOSTILE,
        "summary": HOSTILE,
        "failure": {"pod": "p", "logTail": f"ValueError: {HOSTILE}"},
        "tracking": {"runId": "r", "url": "javascript:alert(1)", "metrics": {HOSTILE: "1"}},
    }
    metadata = {"name": "a", "uid": "u", "generation": 1, "creationTimestamp": "2026-01-01T00:00:00Z"}
    return RunView({"metadata": metadata, "spec": {}, "status": status})


def test_importing_the_package_loads_nothing_else():
    code = "import sys, trainingrun; print([m for m in sys.modules if m.startswith(('trainingrun.', 'pydantic'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_only_the_apis_own_names_are_respelt():
    given = {
        "register": {"name": "m", "if_better": {"metric": "val_loss"}},
        "steps": [{"name": "a", "pod_metadata": {"labels": {"my_key": "v"}}, "parameters": {"min_nodes": 1}}],
        "minNodes": 1,
        "no_such": 1,
    }
    assert manifest_fields(given) == {
        "register": {"name": "m", "ifBetter": {"metric": "val_loss"}},
        "steps": [{"name": "a", "podMetadata": {"labels": {"my_key": "v"}}, "parameters": {"min_nodes": 1}}],
        "minNodes": 1,
        "no_such": 1,
    }


def test_a_default_that_is_written_out_is_kept_so_that_it_wins_over_the_namespaces():
    assert Submission.of(Spec(image="i", nodes=1)).spec == {"image": "i", "nodes": 1}


def test_a_failure_carries_its_diagnosis_across_processes_and_no_terminal_code():
    error = pickle.loads(pickle.dumps(RunFailed.of(failed_run())))
    assert (error.reason, error.remote_traceback) == ("TrainerFailed", f"ValueError: {HOSTILE}")
    assert str(error) == "a failed (TrainerFailed): <img src=x>\n\nValueError: <img src=x>"


def test_a_notebook_shows_markup_as_text():
    for html in (run_html(failed_run()), runs_html([failed_run()])):
        assert "&lt;img src=x&gt;\\x1b[31m" in html
        assert [bad for bad in ("<img", "\x1b", "javascript:") if bad in html] == []
