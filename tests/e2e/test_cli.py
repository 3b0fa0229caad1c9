"""The day-to-day commands on a cluster. Most are called in this process, which saves a second each."""

import contextlib
import csv
import io
import json
import re
import subprocess
import sys
from collections.abc import Iterator

import pytest
import yaml

from harness import IMAGE, ROOT, Namespace, eventually
from harness.cluster import TRAININGRUN
from harness.terminal import Terminal
from harness.waiting import wait_for_next_second
from trainingrun.cli.main import main


@pytest.fixture
def cli(ns, monkeypatch, capsys):
    for name, value in ns.cluster.env.items():
        if name.startswith(("KUBECONFIG", "AWS_", "MLFLOW_")):
            monkeypatch.setenv(name, value)

    def call(*words: object, stdin: str = "", status: int = 0) -> tuple[str, str]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        returned = main(["-n", ns.name, *map(str, words)])
        out, err = capsys.readouterr()
        assert returned == status, out + err
        assert "\x1b" not in out + err
        return out, err

    return call


@contextlib.contextmanager
def started(ns: Namespace, *words: str, **options) -> Iterator[subprocess.Popen]:
    env = ns.cluster.env | {
        "TERM": "xterm",
        "COLUMNS": "100",
        "LINES": "30",
        "PYTHONUTF8": "1",
        "NO_COLOR": "",
    }
    with subprocess.Popen([*TRAININGRUN, *words, "-n", ns.name], env=env, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def manifest(script: str, name: str = "run", **spec) -> str:
    body = {"image": IMAGE, "command": ["sh", "-c", script, "sh"]} | spec
    kind = {"apiVersion": "trainingrun.dev/v1alpha1", "kind": "TrainingRun"}
    return yaml.safe_dump(kind | {"metadata": {"name": name}, "spec": body})


def test_submit_applies_everything_in_a_file_and_follows_to_the_outcome(ns, cli):
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: keys}\nstringData: {WORD: bird}\n"
    script = 'printf "\\033[2Jno room\\n"; [ "$WORD $1" = "bird --version=3.10" ]'
    text = f"{manifest(script, credentials=[{'secretName': 'keys'}])}---\n{secret}"

    assert "created (dry run)" in cli("submit", "-", "--dry-run", stdin=text)[0]
    assert (ns.list("trainingruns"), ns.find("secrets", "keys")) == ([], None)

    out, _ = cli("submit", "--follow", "-", stdin=text, status=1)
    assert out.startswith("secret/keys applied\ntrainingrun.trainingrun.dev/run created\n")
    assert "Failed TrainerFailed" in out
    assert "  | no room\n" in out
    described, _ = cli("describe", "trun/run")
    assert described.startswith(f"{ns.name}/run   Failed   TrainerFailed\n")
    assert "exit code 1" in described

    out, err = cli("submit", "--follow", "-f", "-", "-p", "version=3.10", stdin=text)
    assert ("run configured" in out, "Succeeded Completed" in out, err) == (True, True, "")
    assert "Failed" not in out


def test_submit_and_kubectl_apply_undo_each_others_fields_and_keep_the_controls(ns, cli):
    ns.kubectl("apply", "-f", "-", stdin=manifest("true", suspend=True, parameters={"a": 1}))
    run = ns.run("run")
    run.patch(rerun="by hand")
    ns.patch("trainingruns", "run", {"metadata": {"labels": {"added": "later"}}})
    text = manifest("true", suspend=True, parameters={"b": 2})
    cli("submit", "-", stdin=text)
    stored = run.get()
    assert (stored["spec"]["parameters"], stored["spec"]["rerun"]) == ({"b": 2}, "by hand")
    assert stored["metadata"]["labels"] == {"added": "later"}
    assert "unchanged" in cli("submit", "-", stdin=text)[0]
    ns.kubectl("apply", "-f", "-", stdin=manifest("true", suspend=True))
    assert "parameters" not in run.get()["spec"]


def test_submit_stores_nothing_when_any_run_is_wrong(ns, cli):
    _, err = cli("submit", "-", stdin=f"{manifest('true')}---\n{manifest('true', 'other', node=2)}", status=1)
    assert re.search(r"<stdin>:\d+: error: spec.node: unknown field", err)
    elsewhere = manifest("true").replace("name: run", "name: run\n  namespace: other")
    assert "the manifest says namespace 'other'" in cli("submit", "-", stdin=elsewhere, status=1)[1]
    assert (
        "--code needs somewhere to upload to"
        in cli("submit", "-", "--code", ROOT, stdin=manifest("true"), status=1)[1]
    )
    assert ns.list("trainingruns") == []


@pytest.mark.both_tiers
def test_submit_uploads_a_folder_as_the_runs_code(ns, cli, tmp_path, monkeypatch):
    ns.use_storage()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "for another store")
    (tmp_path / "hello.txt").write_text("from the folder\n")
    (tmp_path / ".gitignore").write_text("data.bin\n")
    (tmp_path / "data.bin").touch()
    text = manifest("cat hello.txt && [ ! -e data.bin ]")
    assert "[master-0] from the folder\n" in cli("submit", "-", "--code", tmp_path, "--logs", stdin=text)[0]
    assert "unchanged" in cli("submit", "-", "--code", tmp_path, stdin=text)[0]


@pytest.mark.both_tiers
def test_logs_follow_every_rank_across_attempts_and_print_each_line_once(ns, cli, engine, tmp_path):
    script = """
        printf '10%%\\r\\033[31mattempt %s rank %s\\n' "$TRAININGRUN_ATTEMPT" "$RANK"
        wait_for "end-$TRAININGRUN_ATTEMPT"
        [ "$TRAININGRUN_ATTEMPT" = 2 ] && echo bye
    """
    ns.shell(script, nodes=2, engine=engine, retry={"maxFailures": 1})
    ranks = ["master-0", "worker-0"] if engine == "TrainingOperator" else ["worker-0", "worker-1"]
    log = tmp_path / "log"
    with log.open("w") as file, started(ns, "logs", "-f", "run", stdout=file) as process:
        for attempt in (1, 2):
            eventually(lambda n=attempt: log.read_text().count(f"attempt {n}") == 2, "both ranks' lines")
            ns.signal(f"end-{attempt}")
        assert process.wait() == 0
    first = [f"[{rank}] attempt 1 rank {n}" for n, rank in enumerate(ranks)]
    second = [f"[{rank}#2] {text}" for n, rank in enumerate(ranks) for text in (f"attempt 2 rank {n}", "bye")]
    assert sorted(log.read_text().splitlines()) == sorted([*first, *second])
    assert cli("logs", "run", "--rank", ranks[1], "--tail", 1, "--no-prefix")[0] == "bye\n"
    assert f"There are: {', '.join(ranks)}" in cli("logs", "run", "--rank", "ps", status=1)[1]


def test_results_are_listed_compared_and_drawn(ns, cli):
    script = "log_param('batch_size', 32)\nfor step in range(8): log_metric('accuracy', step * PARAMETERS['lr'], step)"
    low = ns.python(script, "low", parameters={"lr": 0.01, "batch-size": 32})
    # Runs of the same second are listed by name.
    wait_for_next_second()
    high = ns.python(script, "high", parameters={"lr": 0.125, "batch-size": 32})
    low.wait("Succeeded")
    high.wait("Succeeded")

    def without_age(table: str) -> list[list[str]]:
        return [line.split()[:-1] for line in table.splitlines()]

    oldest_first = ("get", "trun", "low", "high")
    assert without_age(cli("list")[0]) == without_age(ns.kubectl(*oldest_first).stdout)
    assert cli("list", "-o", "name")[0] == ns.kubectl(*oldest_first, "-o", "name").stdout
    assert json.loads(cli("list", "low", "-o", "json")[0])["status"]["phase"] == "Succeeded"
    assert cli("list", "--phase", "failed") == ("", f"No runs found in namespace {ns.name}.\n")
    assert ns.cluster.trainingrun("completion", "--for", "--", "logs", "-n", ns.name, "h").stdout == "high\n"

    rows = [line.split() for line in cli("compare", "low", "high", "--sort-by", "accuracy")[0].splitlines()]
    assert rows[0] == ["high", "low"]
    assert ["lr", "0.125", "0.01"] in rows
    assert ["accuracy", "0.875", "0.07"] in rows
    assert ["batch_size", "32", "32"] not in rows
    assert next(csv.DictReader(io.StringIO(cli("compare", "high", "-o", "csv")[0]))) == {
        "name": "high",
        "phase": "Succeeded",
        "parameters.batch_size": "32",
        "parameters.lr": "0.125",
        "metrics.accuracy": "0.875",
    }

    terminal = Terminal()
    with started(ns, "watch", "high", stdout=terminal.device) as process:
        drawn = terminal.drawn()
        assert process.wait() == 0
    assert "▁▂▃▄▅▆▇█" in drawn.decode()


def test_a_waiting_run_is_explained_suspended_resumed_cancelled_and_rerun(ns, cli, tmp_path):
    run = ns.shell("true", placement={"nodeSelector": {"rack": "none"}})
    as_applied = run.get()["spec"]
    run.wait("Pending", "Unschedulable")
    assert "didn't match Pod's node affinity/selector" in cli("describe", "run")[0].splitlines()[1]
    assert "is still Pending" in cli("watch", "run", "--timeout", "0s", status=1)[1]
    assert "is not a name" in cli("describe", "run/status", status=1)[1]
    assert "no run 'typo'" in cli("suspend", "run", "typo", status=1)[1]
    assert run.get()["spec"] == as_applied

    rows = tmp_path / "rows"
    with rows.open("w") as file, started(ns, "list", "--watch", stdout=file):
        eventually(lambda: "Unschedulable" in rows.read_text(), "the first row")
        cli("suspend", "run")
        eventually(lambda: "Suspended" in rows.read_text(), "a row for the change")
    cli("resume", "run")
    assert run.get()["spec"] == as_applied
    cli("cancel", "run")
    run.wait("Failed", "Cancelled")
    assert "unchanged: it has ended (Cancelled)" in cli("resume", "run")[0]
    run.patch(placement=None)
    cli("rerun", "run", "--follow")
    assert (run.status["phase"], run.status["revision"]) == ("Succeeded", 2)


@pytest.mark.both_tiers
def test_doctor_passes_a_sound_namespace_and_names_what_is_broken(ns, cli):
    def examine(status: int) -> dict[str, dict]:
        return {each["check"]: each for each in json.loads(cli("doctor", "-o", "json", status=status)[0])}

    ns.use_storage()
    sound = examine(0)
    assert {sound[check]["state"] for check in ("cluster", "CRD", "access", "engine", "storage")} == {"ok"}
    ns.set_defaults(
        tracking=ns.cluster.defaults["tracking"] | {"secretName": "absent"},
        storage=ns.cluster.defaults["storage"] | {"uri": "s3://no-such-bucket"},
    )
    broken = examine(1)
    assert broken["MLflow"]["detail"] == "the Secret absent is not in this namespace. Create it"
    assert broken["storage"]["state"] == "fail"
    assert "no-such-bucket" in broken["storage"]["detail"]


def test_doctor_names_the_line_of_a_manifest_that_is_not_valid(cli):
    text = manifest("true", nodes="many")
    line = text.splitlines().index("  nodes: many") + 1
    error = cli("doctor", "-f", "-", stdin=text, status=1)[1]
    assert f":{line}: spec.nodes" in error
    assert error.count("error") == 1


def test_the_first_releases_python_guide_runs_as_printed(ns):
    page = ns.cluster.command("git", "show", "41f0cbc:docs/python.md").stdout
    script = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    script = script.replace('NAMESPACE = "default"', f"NAMESPACE = {ns.name!r}")
    out = ns.cluster.command(sys.executable, "-c", script).stdout
    [run] = ns.list("trainingruns")
    assert run["status"]["phase"] == "Succeeded"
    assert out.splitlines()[-1].startswith(str(float(run["status"]["tracking"]["metrics"]["loss"])))


def test_a_pipeline_is_followed_step_by_step_to_the_step_that_fails(ns, cli):
    steps = [
        {"name": "load", "command": ["echo", "loaded"]},
        {"name": "train", "after": ["load"]},
        {"name": "test", "after": ["train"]},
    ]
    out, _ = cli("submit", "-", "--logs", stdin=manifest("echo no room; exit 3", steps=steps), status=1)
    assert out.splitlines()[1:] == ["[load/master-0] loaded", "[train/master-0] no room"]
    assert "run/test Skipped: Step train did not succeed." in cli("watch", "run", status=1)[0]
    described, _ = cli("describe", "run")
    assert re.search(r"train +Failed +TrainerFailed +run-train-", described)
    assert "exit code 3" in described


@pytest.mark.fault("D9")
@pytest.mark.sandbox
def test_a_step_runs_again_for_its_own_files_or_by_rerun_and_the_pipeline_goes_on(ns, cli, tmp_path):
    def submit(*flags, status=0):
        return cli("submit", project / "run.yaml", *flags, status=status)

    ns.use_storage()
    (project := tmp_path / "project").mkdir()
    (project / "train.sh").write_text('[ ! -e evaluate.sh ] && echo weights >"$TRAININGRUN_OUTPUT_DIR/model"')
    (project / "evaluate.sh").write_text("exit 1")
    steps = [
        {"name": "train", "command": ["sh", "train.sh"], "codeFiles": ["trian.sh"]},
        {"name": "evaluate", "command": ["sh", "evaluate.sh"], "after": ["train"]},
    ]
    (project / "run.yaml").write_text(text := manifest("true", steps=steps))
    refusal = submit("--code", project, status=1)[1]
    assert "steps[0].codeFiles[0]: trian.sh matches no file; the code has evaluate.sh, train.sh" in refusal
    (project / "run.yaml").write_text(text.replace("trian", "train"))
    assert "warning" not in submit("--code", project, "--follow", status=1)[1]
    run = ns.run("run")
    train, evaluate = (ns.run(step["run"]) for step in run.wait("Failed", "StepFailed")["steps"])

    # The edited script fails the first time that it runs.
    (project / "evaluate.sh").write_text(f"! mkdir {ns.signals}/tried")
    assert "Add --code DIR again. " in submit(status=1)[1]
    submit("--code", project, "--follow", status=1)
    assert "run goes on from there" in cli("rerun", evaluate.name, "--follow")[0]
    assert "warnings" not in run.wait("Succeeded", revision=3)
    assert "unchanged" in submit("--code", project)[0]
    assert (train.status["attempt"], evaluate.status["attempt"]) == (1, 3)
