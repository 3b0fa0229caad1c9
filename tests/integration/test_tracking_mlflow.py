"""The tracker against a real MLflow server, which runs MLflow's own basic-auth app."""

import asyncio
import base64
import math
import os
import signal
import subprocess
import sys
import time
import uuid
from dataclasses import replace
from datetime import UTC, datetime

import aiohttp
import pytest
import requests
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from harness.mlflow_api import Mlflow
from harness.proxy import free_port
from harness.waiting import DEADLINE, eventually
from trainingrun.api import names
from trainingrun.api.results import Reading
from trainingrun.api.status import LeaderPod
from trainingrun.tracking import Origins, Registration, Server, Target, Tracker

# One server for the whole file.
pytestmark = pytest.mark.xdist_group("tracking")

PASSWORD = "correct horse battery"
TOKEN = "the-right-token"
BASIC = "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
AWKWARD = 'it\'s "100%" `ours` & a_b\\ é'

AUTH_SETTINGS = f"""[mlflow]
default_permission = READ
database_uri = sqlite:///auth.db
admin_username = admin
admin_password = {PASSWORD}
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
# Without the cache, hashing the password costs a quarter of a second on every request.
auth_cache_ttl_seconds = 3600
"""


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    (folder / "auth.ini").write_text(AUTH_SETTINGS)
    command = (
        f"server --app-name basic-auth --workers 1 --host 127.0.0.1 --port {port} "
        "--allowed-hosts 127.0.0.1:* --backend-store-uri sqlite:///mlflow.db"
    )
    settings = {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "only-for-tests",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", *command.split()],
            cwd=folder,
            env=os.environ | settings,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    api = Mlflow(f"http://127.0.0.1:{port}")
    api._http.headers["Authorization"] = BASIC

    def is_up():
        assert process.poll() is None, (folder / "log").read_text()
        try:
            return api._http.get(f"{api.uri}/health", timeout=DEADLINE).ok
        except requests.ConnectionError:
            return False

    try:
        eventually(is_up, "MLflow to start")
        yield api
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Gateway:
    """A hosted MLflow: under a path, behind a token. It records requests, and can lose their answers."""

    def __init__(self, upstream, session):
        self.upstream, self.session = upstream, session
        self.calls = []
        self.runs_sent = 0
        self.down = False
        self.lose_answer_to = None
        self.swallow = None

    async def handle(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return web.Response(status=401)
        if self.down:
            return web.Response(status=503)
        call = request.path.removeprefix("/me/repo.mlflow/api/2.0/mlflow/")
        self.calls.append(call)
        if call == self.swallow:
            return web.json_response({"error": "upstream timed out"})
        async with self.session.request(
            request.method,
            f"{self.upstream}/api/2.0/mlflow/{call}",
            params=request.query,
            data=await request.read(),
            headers={"Authorization": BASIC, "Content-Type": "application/json"},
        ) as answer:
            body = await answer.read()
        if call == "runs/search":
            self.runs_sent = body.count(b'"run_uuid"')
        return web.Response(status=504 if call == self.lose_answer_to else answer.status, body=body)


@pytest.fixture
async def gateway(mlflow):
    async with aiohttp.ClientSession() as session:
        gateway = Gateway(mlflow.uri, session)
        async with RawTestServer(gateway.handle) as server:
            gateway.server = Server(str(server.make_url("/me/repo.mlflow/")), token=TOKEN)
            yield gateway


class Scene:
    """A cluster of its own on the shared server: a tracker, and what trainers would write."""

    def __init__(self, mlflow, gateway):
        self.mlflow, self.gateway = mlflow, gateway
        self.cluster = f"{AWKWARD} {uuid.uuid4()}"
        self.changes = []
        origins = Origins(["http://127.0.0.1:*", "http://localhost:*"])
        self.tracker = Tracker(origins, self.cluster, 0.1, self.changes.append, timeout=DEADLINE)

    def target(self, **fields):
        target = Target(
            self.gateway.server, str(uuid.uuid4()), 1, "master-0", None, {"team": AWKWARD}, "mnist"
        )
        return replace(target, **fields)

    def start_run(
        self, target, replica="master-0", experiment_id="0", status=None, cluster=None, pod="a", **metrics
    ):
        tags = {
            names.TAG_MANAGED: "true",
            names.TAG_CLUSTER: cluster or self.cluster,
            names.TAG_NAMESPACE: "default",
            names.TAG_UID: target.uid,
            names.TAG_ATTEMPT: str(target.attempt),
            names.TAG_REPLICA: replica,
            names.TAG_POD: pod,
        }
        run_id = self.mlflow.post(
            "runs/create",
            experiment_id=experiment_id,
            start_time=time.time_ns() // 1_000_000,
            tags=[{"key": key, "value": value} for key, value in tags.items()],
        )["run"]["info"]["run_id"]
        self.log(run_id, **metrics)
        if status:
            self.mlflow.post("runs/update", run_id=run_id, status=status, end_time=1)
        return run_id

    def log(self, run_id, step=0, **metrics):
        for key, value in metrics.items():
            self.mlflow.post("runs/log-metric", run_id=run_id, key=key, value=value, step=step, timestamp=1)

    def log_model(self, run_id, name, status="LOGGED_MODEL_READY"):
        created = self.mlflow.post("logged-models", experiment_id="0", name=name, source_run_id=run_id)
        model_id = created["model"]["info"]["model_id"]
        self.mlflow._call("PATCH", f"logged-models/{model_id}", json={"model_id": model_id, "status": status})
        return model_id

    def log_artifact(self, run_id, path):
        url = f"{self.mlflow.uri}/api/2.0/mlflow-artifacts/artifacts/0/{run_id}/artifacts/{path}"
        self.mlflow._http.put(url, data=b"weights", timeout=DEADLINE).raise_for_status()

    def statuses(self, *run_ids):
        return [self.mlflow.run(run_id)["status"] for run_id in run_ids]

    def versions(self, name):
        found = self.mlflow.get("model-versions/search").get("model_versions", [])
        return [version for version in found if version["name"] == name]

    async def until(self, check):
        async with asyncio.timeout(DEADLINE):
            while not check():
                await asyncio.sleep(0.02)

    async def shows(self, target, **metrics):
        def matches():
            reading = self.tracker.latest(target.uid)
            return reading and not reading.problem and reading.results and reading.results.metrics == metrics

        await self.until(matches)

    async def one_whole_poll(self):
        seen = self.gateway.calls.count("experiments/search")
        await self.until(lambda: self.gateway.calls.count("experiments/search") >= seen + 2)


@pytest.fixture
async def scene(mlflow, gateway):
    scene = Scene(mlflow, gateway)
    async with scene.tracker:
        yield scene


def model(**fields):
    name = f"{AWKWARD} {uuid.uuid4()}"
    return replace(
        Registration(name, None, None, None, {}, AWKWARD, "s3://b/out/", ("a.bin",), True), **fields
    )


@pytest.mark.case(25)
async def test_metrics_are_followed_into_an_experiment_made_a_moment_ago(scene, mlflow):
    target = scene.target()
    scene.tracker.follow(target)
    assert scene.tracker.latest(target.uid) is None
    await scene.until(lambda: scene.tracker.latest(target.uid) == Reading())

    experiment_id = mlflow.post("experiments/create", name=target.uid)["experiment_id"]
    run_id = scene.start_run(target, experiment_id=experiment_id, status="FINISHED", loss=2)
    await scene.shows(target, loss=2)
    # Under Create, one rank ends the run that the others still write to.
    scene.log(run_id, step=1, loss=1)
    await scene.shows(target, loss=1)


@pytest.mark.case(30)
async def test_an_unchanged_reading_wakes_nobody_even_with_nan_in_it(scene):
    target = scene.target()
    scene.start_run(target, nan="NaN", up="Infinity", down="-Infinity")
    scene.tracker.follow(target)
    await scene.shows(target, nan=math.nan, up=math.inf, down=-math.inf)
    scene.tracker.follow(replace(target))
    await scene.one_whole_poll()
    assert scene.changes == [target.uid]


@pytest.mark.case(27)
async def test_a_new_attempt_sees_nothing_of_the_last_one(scene):
    first = scene.target()
    scene.start_run(first, accuracy=0.99)
    scene.tracker.follow(first)
    await scene.shows(first, accuracy=0.99)

    second = replace(first, attempt=2)
    scene.tracker.follow(second)
    assert scene.tracker.latest(first.uid) is None
    scene.start_run(second, loss=1)
    await scene.shows(second, loss=1)
    assert (await scene.tracker.collect(second, "FINISHED")).results.metrics == {"loss": 1}


async def test_a_poll_of_a_thousand_targets_is_two_requests_and_reads_no_history(scene, gateway):
    ended, *live = (scene.target() for _ in range(1001))
    for target in (ended, *live[:3]):
        scene.start_run(target, loss=1)
    await scene.tracker.collect(ended, "FINISHED")
    gateway.calls.clear()
    for target in live:
        scene.tracker.follow(target)
    await scene.until(lambda: len(scene.changes) == 1000)
    await scene.one_whole_poll()

    assert gateway.calls[:4] == ["experiments/search", "runs/search"] * 2
    assert gateway.runs_sent == 3


async def test_results_that_fill_several_pages_are_all_read(scene, monkeypatch):
    monkeypatch.setattr("trainingrun.tracking.search.PAGE_SIZE", 2)
    target = scene.target()
    for key in "abcde":
        scene.start_run(target, **{key: 1})
    assert set((await scene.tracker.collect(target, "FINISHED")).results.metrics) == set("abcde")


@pytest.mark.case(29)
async def test_an_outage_keeps_the_last_results_and_never_passes_for_a_final_read(scene, gateway):
    target = scene.target()
    run_id = scene.start_run(target, loss=2)
    scene.tracker.follow(target)
    await scene.shows(target, loss=2)

    gateway.down = True
    await scene.until(lambda: scene.tracker.latest(target.uid).problem)
    assert scene.tracker.latest(target.uid).results.metrics == {"loss": 2}
    final = await scene.tracker.collect(target, "FINISHED")
    assert (final.results, final.problem.reason) == (None, "ServerError")

    scene.log(run_id, step=1, loss=1)
    gateway.down = False
    await scene.shows(target, loss=1)


@pytest.mark.case(26)
@pytest.mark.parametrize("outcome", ["FINISHED", "FAILED", "KILLED"])
async def test_the_job_decides_how_runs_end(scene, outcome):
    target = scene.target()
    earlier = scene.start_run(target, status="FINISHED", loss=1)
    ended_by_exit_hook = scene.start_run(target, status="FINISHED")
    left_open = scene.start_run(target, "worker-0")
    done_worker = scene.start_run(target, "worker-1", status="FINISHED")

    first = await scene.tracker.collect(target, outcome)
    assert first == await scene.tracker.collect(target, outcome)
    assert (first.problem, first.results.run_id) == (None, earlier)
    assert scene.statuses(earlier, done_worker) == ["FINISHED", "FINISHED"]
    assert scene.statuses(ended_by_exit_hook, left_open) == [outcome, outcome]


def made_now(name):
    return LeaderPod(name=name, created=datetime.now(UTC).replace(microsecond=0))


async def test_nothing_is_taken_from_the_leaders_twin(scene):
    target, wanted = scene.target(leader_pod=made_now("kept")), model()
    early = scene.start_run(target, pod="twin", warm_up=1)
    kept = scene.start_run(target, pod="kept", accuracy=0.9)
    late = scene.start_run(target, pod="twin", status="FINISHED", accuracy=0.1)
    worker = scene.start_run(target, "worker-0", pod="other", speed=2)
    scene.log_model(kept, "model")
    scene.log_model(late, "model")

    results = (await scene.tracker.collect(target, "FINISHED")).results
    assert (results.run_id, results.metrics) == (kept, {"accuracy": 0.9, "speed": 2})
    assert scene.statuses(early, kept, late, worker) == ["KILLED", "FINISHED", "KILLED", "FINISHED"]
    await scene.tracker.register(target, wanted)
    assert [version["run_id"] for version in scene.versions(wanted.name)] == [kept]


async def test_a_leader_that_a_queue_took_back_is_no_twin(scene):
    target = scene.target()
    before = scene.start_run(target, pod="recalled", status="FINISHED", best=0.9)
    target = replace(target, leader_pod=LeaderPod(name="kept", created=datetime.now(UTC)))
    scene.start_run(target, pod="kept", loss=1)
    results = (await scene.tracker.collect(target, "FINISHED")).results
    assert (results.run_id, results.metrics) == (before, {"best": 0.9, "loss": 1})
    assert scene.statuses(before) == ["FINISHED"]


async def test_runs_count_when_none_names_the_leaders_pod(scene):
    target = scene.target(leader_pod=made_now("kept"))
    scene.start_run(target, pod="$(A_VARIABLE_THAT_THE_USER_REPLACED)", accuracy=0.9)
    assert (await scene.tracker.collect(target, "FINISHED")).results.metrics == {"accuracy": 0.9}


@pytest.mark.case(39)
async def test_only_this_clusters_ownerless_runs_are_closed(scene, gateway):
    live, gone = scene.target(), scene.target()
    runs = [
        scene.start_run(live),
        scene.start_run(gone),
        scene.start_run(gone, status="FINISHED"),
        # A name that the filter's wildcards cannot tell from ours.
        scene.start_run(gone, cluster=scene.cluster.replace("'", "x")),
    ]
    problem = await scene.tracker.close_orphans(gateway.server, lambda *who: who == ("default", live.uid, 1))
    assert problem is None
    assert scene.statuses(*runs) == ["RUNNING", "KILLED", "FINISHED", "RUNNING"]


async def test_a_user_who_may_only_read_still_gets_the_result(scene, mlflow):
    mlflow.post("users/create", username="reader", password=PASSWORD)
    target = scene.target(server=Server(mlflow.uri, "reader", PASSWORD))
    run_id = scene.start_run(target, loss=1)
    reading = await scene.tracker.collect(target, "FINISHED")
    assert (reading.problem, reading.results.metrics) == (None, {"loss": 1})
    assert scene.statuses(run_id) == ["RUNNING"]


async def test_basic_credentials_work_and_wrong_ones_are_named(scene, mlflow, gateway):
    assert await scene.tracker.ensure_experiment(Server(mlflow.uri, "admin", PASSWORD), "basic") is None
    for server, advice in [
        (Server(mlflow.uri, "admin", "wrong"), "refused the credentials"),
        (replace(gateway.server, token="wrong"), "refused the credentials"),
        (Server(mlflow.uri), "Set tracking.secretName"),
    ]:
        problem = await scene.tracker.ensure_experiment(server, "basic")
        assert problem.reason == "Unauthorized"
        assert advice in problem.message


@pytest.mark.case(31)
async def test_a_refused_host_name_points_at_allowed_hosts_with_the_port(scene, mlflow):
    uri = mlflow.uri.replace("127.0.0.1", "localhost")
    problem = await scene.tracker.ensure_experiment(Server(uri, "admin", PASSWORD), "basic")
    assert problem.reason == "HostRefused"
    assert f"Add {uri.removeprefix('http://')}," in problem.message
    assert "--allowed-hosts" in problem.message


@pytest.mark.case(28)
async def test_twenty_runs_race_to_make_one_experiment(scene, mlflow):
    name = f"{AWKWARD} {uuid.uuid4()}"
    readings = await asyncio.gather(
        *(scene.tracker.create_run(scene.target(experiment=name)) for _ in range(20))
    )
    experiment = mlflow.get("experiments/get-by-name", experiment_name=name)["experiment"]
    assert [reading.problem for reading in readings] == [None] * 20
    assert {reading.results.experiment_id for reading in readings} == {experiment["experiment_id"]}


@pytest.mark.case(28)
async def test_a_deleted_experiment_is_reported_with_the_way_to_restore_it(scene, mlflow):
    experiment_id = mlflow.post("experiments/create", name="deleted")["experiment_id"]
    mlflow.post("experiments/delete", experiment_id=experiment_id)
    problem = (await scene.tracker.create_run(scene.target(experiment="deleted"))).problem
    assert (problem.reason, problem.permanent) == ("ExperimentDeleted", True)
    assert f"mlflow experiments restore -x {experiment_id}" in problem.message


async def test_an_experiment_name_that_mlflow_refuses_is_a_permanent_problem(scene):
    problem = (await scene.tracker.create_run(scene.target(experiment="x" * 600))).problem
    assert (problem.reason, problem.permanent) == ("ExperimentRefused", True)


@pytest.mark.case(40)
async def test_a_run_whose_creation_went_unanswered_is_found_not_made_again(scene, mlflow, gateway):
    target = scene.target()
    gateway.lose_answer_to = "runs/create"
    assert (await scene.tracker.create_run(target)).problem
    run_id = (await scene.tracker.create_run(target)).results.run_id

    [run] = mlflow.runs_of(target.uid)
    assert (run["run_id"], run["run_name"], run["tags"]["team"]) == (run_id, "mnist", AWKWARD)
    scene.log(run_id, loss=1)
    scene.tracker.follow(replace(target, run_id=run_id))
    await scene.shows(target, loss=1)


async def test_racing_creators_leave_only_runs_that_they_handed_out(scene, mlflow):
    target = scene.target()
    readings = await asyncio.gather(*(scene.tracker.create_run(target) for _ in range(3)))
    assert {run["run_id"] for run in mlflow.runs_of(target.uid)} == {each.results.run_id for each in readings}


async def test_the_leaders_latest_finished_model_is_registered_once_and_edits_apply_to_it(scene, mlflow):
    target, wanted = scene.target(), model(alias="candidate", description="one", tags={"team": "a"})
    leader, worker = scene.start_run(target), scene.start_run(target, "worker-0")
    scene.log_model(leader, "early")
    model_id = scene.log_model(leader, "late")
    scene.log_model(leader, "broken", "LOGGED_MODEL_UPLOAD_FAILED")
    scene.log_model(worker, "workers")

    assert await scene.tracker.register(target, wanted) == "1"
    edited = replace(wanted, alias="champion", description=AWKWARD, tags={"team": "b"})
    assert await scene.tracker.register(target, edited) == "1"

    [version] = scene.versions(wanted.name)
    assert (version["source"], version["run_id"]) == (f"models:/{model_id}", leader)
    assert version["description"] == AWKWARD
    assert {"key": "team", "value": "b"} in version["tags"]
    assert mlflow.get("registered-models/alias", name=wanted.name, alias="champion")["model_version"]
    assert await scene.tracker.register(target, replace(wanted, revision_key="next")) == "2"


async def test_a_path_means_a_logged_model_then_an_artifact_then_the_output(scene):
    target = scene.target()
    run_id = scene.start_run(target)
    model_id = scene.log_model(run_id, "everywhere")
    scene.log_artifact(run_id, "everywhere/w.bin")
    scene.log_artifact(run_id, "best one/é/w.bin")
    output = ("everywhere/w.bin", "best one/é/w.bin", "export/onnx/w.bin")
    for path, source in [
        ("everywhere", f"models:/{model_id}"),
        ("best one/é/", f"runs:/{run_id}/best one/é"),
        ("./export/onnx", "s3://b/out/export/onnx"),
        (".", "s3://b/out"),
    ]:
        wanted = model(path=path, output_paths=output)
        assert await scene.tracker.register(target, wanted) == "1"
        assert scene.versions(wanted.name)[0]["source"] == source

    wanted = model(path="export/on", output_paths=output)
    problem = await scene.tracker.register(target, wanted)
    assert (problem.reason, problem.permanent) == ("ModelNotFound", True)
    assert "Logged models: 'everywhere'. Run artifacts: 'best one', 'everywhere'. Output: " in problem.message
    assert not scene.versions(wanted.name)


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"output_paths": ()}, "nothing to register"),
        ({"output_uri": None}, "nothing to register"),
        ({"path": "../other"}, "leaves its folder"),
        ({"path": "deep/one", "output_complete": False}, "too large to list"),
        ({"name": "a/b"}, "register.name"),
        ({"alias": "latest"}, "register.alias"),
        ({"tags": {"a=b": "c"}}, "register.tags"),
    ],
)
async def test_what_cannot_be_registered_is_a_permanent_problem_with_advice(scene, fields, advice):
    problem = await scene.tracker.register(scene.target(), model(**fields))
    assert problem.permanent
    assert advice in problem.message


@pytest.mark.parametrize(
    "call", ["registered-models/create", "model-versions/create", "registered-models/alias"]
)
async def test_registration_cut_off_after_any_write_leaves_one_version(scene, gateway, call):
    target, wanted = scene.target(), model(alias="candidate")
    gateway.lose_answer_to = call
    assert not (await scene.tracker.register(target, wanted)).permanent
    gateway.lose_answer_to = None
    assert await scene.tracker.register(target, wanted) == "1"
    assert len(scene.versions(wanted.name)) == 1


@pytest.mark.parametrize("call", ["runs/update", "runs/set-tag", "registered-models/alias"])
async def test_a_write_that_a_proxy_answered_in_mlflows_place_is_made_again(scene, mlflow, gateway, call):
    target, wanted = scene.target(), model(alias="candidate")
    run_id = scene.start_run(target)

    async def conclude():
        closing = (await scene.tracker.collect(target, "FINISHED")).problem
        return closing or await scene.tracker.register(target, wanted)

    gateway.swallow = call
    problem = await conclude()
    assert (problem.reason, problem.permanent) == ("BadResponse", False)
    gateway.swallow = None
    assert await conclude() == "1"
    assert scene.statuses(run_id) == ["FINISHED"]
    assert mlflow.get("registered-models/alias", name=wanted.name, alias="candidate")["model_version"]


async def test_racing_registrations_agree_on_one_version(scene):
    target, wanted = scene.target(), model(alias="candidate")
    assert await asyncio.gather(*(scene.tracker.register(target, wanted) for _ in range(3))) == ["1"] * 3
    assert len(scene.versions(wanted.name)) == 1
