"""An upgrade from the first release, which runs here from git's history: its CRD, operator, agent and CLI."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml

import trainingrun
from harness import eventually
from harness.cluster import BUCKET, start_sandbox, stop_sandbox
from harness.namespace import IMAGE
from harness.origins import contents
from harness.paths import ROOT

pytestmark = pytest.mark.sandbox

RELEASE = "41f0cbc"
CRD = "crds/trainingruns.yaml"
SCHEDULE_CRD = ROOT / "crds/trainingschedules.yaml"
# Every Python process of the sandbox loads this, pods included. The sandbox's own stay as they are.
SWITCH = """
import pathlib, sys

here = pathlib.Path(__file__).parent
words = sys.orig_argv[1:]
if "trainingrun" in words[:3] and (command := words[words.index("trainingrun") + 1]) != "sandbox":
    if (here / "installed").exists():
        sys.path.insert(0, str((here / "installed").resolve()))
    import trainingrun

    with (here / "started").open("a") as log:
        log.write(f"{command} {trainingrun.__file__}\\n")
"""


class Release:
    """Installed until `upgrade`."""

    def __init__(self, folder):
        self.folder, self.switch = folder / "release", folder / "switch"
        archive = subprocess.run(
            ["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True
        ).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(self.folder)
        self.switch.mkdir()
        (self.switch / "sitecustomize.py").write_text(SWITCH)
        (self.switch / "installed").symlink_to(self.folder / "operator")

    def upgrade(self):
        (self.switch / "installed").unlink()
        (self.switch / "started").unlink()

    def started(self):
        """By command, the packages that have run it since the last change of version."""
        found = {}
        for line in (self.switch / "started").read_text().splitlines():
            command, file = line.split(" ", 1)
            found.setdefault(command, set()).add(Path(file).parent)
        return found


@pytest.fixture
def release(tmp_path):
    known = subprocess.run(["git", "cat-file", "-e", f"{RELEASE}^{{commit}}"], cwd=ROOT, capture_output=True)
    if known.returncode:
        pytest.skip(f"needs commit {RELEASE} in git's history: git fetch --unshallow")
    return Release(tmp_path.resolve())


@pytest.fixture
def bare_cluster(release, sandboxes, monkeypatch):
    """One of its own, because the CRD is the whole cluster's."""
    monkeypatch.setenv("PYTHONPATH", str(release.switch))
    cluster = start_sandbox(sandboxes / "upgrade", "--no-operator")
    cluster.kubectl("replace", "-f", release.folder / CRD)
    cluster.kubectl("delete", "-f", SCHEDULE_CRD)
    yield cluster
    stop_sandbox(cluster.directory)


def knows_new_fields(ns):
    spec = {"image": IMAGE, "runtimeEnv": [{"name": "A", "value": "b"}]}
    tried = ns.kubectl("create", "--dry-run=server", "-f", "-", stdin=manifest("probe", spec), check=False)
    assert not tried.returncode or "runtimeEnv" in tried.stderr, tried.stderr
    return not tried.returncode


def manifest(name, spec):
    header = {"apiVersion": "trainingrun.dev/v1alpha1", "kind": "TrainingRun", "metadata": {"name": name}}
    return yaml.safe_dump(header | {"spec": spec})


def first_checkpoints(run):
    """The files in the first release's index of each pod."""
    s3, prefix = run.ns.cluster.s3, run.status["output"]["uri"].removeprefix(f"s3://{BUCKET}/")
    listed = s3.list_objects_v2(Bucket=BUCKET, Prefix=f"{prefix}checkpoints/", Delimiter="/")
    indexes = (s3.get_object(Bucket=BUCKET, Key=each["Key"])["Body"] for each in listed.get("Contents", []))
    return sorted(name for index in indexes for name in json.load(index)["files"])


@pytest.mark.fault("B12")
@pytest.mark.fault("D10")
@pytest.mark.fault("F1")
def test_the_first_release_s_runs_resume_stay_finished_and_give_their_outputs(
    ns, operator, release, tmp_path
):
    def cli(*words):
        return ns.cluster.trainingrun(*words, "-n", ns.name).stdout

    def submit(memory):
        spec = {"image": IMAGE, "command": ["sh", "train.sh"], "resources": {"limits": {"memory": memory}}}
        (project / "run.yaml").write_text(manifest("plain", spec))
        return cli("submit", project / "run.yaml", "--code", project)

    def versions():
        runs = [each["metadata"] for each in ns.list("trainingruns")]
        return {each["name"]: each["resourceVersion"] for each in runs if each["name"] != "paused"}

    eventually(lambda: not knows_new_fields(ns), "the first release's CRD")
    ns.use_storage()
    ns.set_defaults(tracking=None)
    operator.start()
    paused = ns.shell(
        """
        cd "$TRAININGRUN_CHECKPOINT_DIR"
        [ "$TRAININGRUN_ATTEMPT" = 1 ] || exec cp "step-1/rank$RANK" "$TRAININGRUN_OUTPUT_DIR"
        mkdir step-1; echo "saved by $RANK" >"step-1/rank$RANK"
        forever
        """,
        "paused",
        nodes=2,
    )
    (project := tmp_path / "project").mkdir()
    (project / "train.sh").write_text('echo weights >"$TRAININGRUN_OUTPUT_DIR/model"')
    submit("1Gi")
    plain = ns.run("plain")
    pipeline = ns.shell(
        'echo stepped >"$TRAININGRUN_OUTPUT_DIR/model"', "pipeline", steps=[{"name": "a"}, {"name": "b"}]
    )
    search = {"strategy": "Random", "parameters": [{"name": "x", "values": [1, 2]}], "seed": 5}
    sweep = ns.python(
        'log_metric("score", PARAMETERS["x"])',
        "sweep",
        sweep=search | {"objective": {"metric": "score"}, "maxTrials": 2, "parallelism": 2},
        tracking=ns.cluster.defaults["tracking"],
    )
    eventually(lambda: first_checkpoints(paused) == ["step-1/rank0", "step-1/rank1"], "the checkpoint")
    paused.patch(suspend=True)
    paused.wait("Suspended")
    eventually(lambda: not paused.pods() and not paused.jobs(), "the suspended run's pods to go")
    outputs = [run.wait("Succeeded")["output"]["uri"] for run in (plain, pipeline)]
    sweep.wait("Succeeded")
    eventually(
        lambda: all(
            "trainingrun.dev/receipt" in ns.run(n).get()["metadata"].get("annotations", {})
            for n in versions()
        ),
        "the receipts",
    )
    eventually(
        lambda: '"closed"' in str(sweep.get()["metadata"].get("annotations")), "the sweep's last write"
    )
    assert operator.stop() == 0
    old = {release.folder / "operator/trainingrun"}
    assert release.started() == {"operator": old, "agent": old, "submit": old}
    finished = versions()
    assert len(finished) == 7

    release.upgrade()
    ns.kubectl("apply", "--server-side", "--force-conflicts", "-f", ROOT / CRD)
    eventually(lambda: knows_new_fields(ns), "the new CRD")
    operator.start()
    paused.patch(suspend=False)
    resumed = paused.wait("Succeeded", revision=1, attempt=2)
    assert versions() == finished

    # So far the upgrade has left out the new kind.
    assert operator.log().count(f"No TrainingSchedule is served in {ns.name}: its CRD is not installed") == 1
    ns.kubectl("apply", "-f", SCHEDULE_CRD)
    nightly = ROOT / "examples/nightly.yaml"
    eventually(lambda: not ns.kubectl("apply", "-f", nightly, check=False).returncode, "the new kind")
    eventually(
        lambda: ns.get("trainingschedules", "nightly")["status"].get("reason"), "the operator to serve it"
    )

    expected = [
        {"model": b"weights\n"},
        {"model": b"stepped\n"},
        {"rank0": b"saved by 0\n", "rank1": b"saved by 1\n"},
    ]
    for number, (uri, files) in enumerate(zip([*outputs, resumed["output"]["uri"]], expected, strict=True)):
        ns.cluster.trainingrun("model", "pull", uri, tmp_path / str(number))
        assert contents(tmp_path / str(number)) == files

    # The first release's archive holds run.yaml, as it was before this edit.
    assert "unchanged" in submit("1Gi")
    assert "configured" in submit("2Gi")
    plain.wait("Succeeded", revision=1, attempt=1)
    for run in (plain, pipeline):
        run.patch(nodes=1, framework="PyTorch")
        run.wait("Succeeded", revision=1, attempt=1)
    assert [ns.run(name).status["attempt"] for name in finished] == [1] * 7

    # That release drew one value twice. Those trials stay, and the one point that is left is added.
    sweep.patch(sweep={"maxTrials": 9})
    assert sweep.wait("Succeeded", revision=1)["sweep"]["trials"] == "sss"
    trials = ns.list("trainingruns", "trainingrun.dev/parent=sweep")
    assert [(each["spec"]["parameters"]["x"], each["status"]["attempt"]) for each in trials] == [
        (1, 1),
        (1, 1),
        (2, 1),
    ]
    new = {Path(trainingrun.__file__).parent}
    assert release.started() == {"operator": new, "agent": new, "submit": new, "model": new}
