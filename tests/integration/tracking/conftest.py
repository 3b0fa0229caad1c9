"""A real MLflow server, which runs MLflow's own basic-auth app."""

import os
import signal
import subprocess
import sys

import aiohttp
import pytest
import requests
from aiohttp.test_utils import RawTestServer

from harness.mlflow_api import Mlflow
from harness.proxy import free_port
from harness.tracker_scene import BASIC, PASSWORD, TOKEN, Gateway, Scene
from harness.waiting import DEADLINE, eventually
from trainingrun.tracking import Server

AUTH_SETTINGS = f"""[mlflow]
default_permission = READ
database_uri = sqlite:///auth.db
admin_username = admin
admin_password = {PASSWORD}
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
# Without the cache, hashing the password costs a quarter of a second on every request.
auth_cache_ttl_seconds = 3600
"""


@pytest.fixture(scope="session")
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


@pytest.fixture
async def gateway(mlflow):
    async with aiohttp.ClientSession() as session:
        gateway = Gateway(mlflow.uri, session)
        async with RawTestServer(gateway.handle) as server:
            gateway.server = Server(str(server.make_url("/me/repo.mlflow/")), token=TOKEN)
            yield gateway


@pytest.fixture
async def scene(mlflow, gateway):
    scene = Scene(mlflow, gateway)
    async with scene.tracker:
        yield scene
