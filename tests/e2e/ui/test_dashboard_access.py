"""Who is let in, and that nothing secret is sent. No browser is needed for these."""

import subprocess
from urllib.parse import urlsplit

import pytest
import requests

from harness import ROOT, eventually
from harness.cluster import TRAININGRUN
from harness.dashboard import dashboard
from trainingrun.sdk.functions.call import call_fields
from trainingrun.sdk.functions.packaging import PackagedFunction

pytestmark = pytest.mark.sandbox


def session():
    http = requests.Session()
    http.trust_env = False
    return http


def test_only_the_users_own_pages_are_answered(ns):
    run = ns.apply({"suspend": True})
    with dashboard(ns.kubeconfig, "-n", ns.name) as address:
        base, port = address.partition("/?")[0], urlsplit(address).port
        delete = f"{base}/runs/{ns.name}/run/delete?uid={run.get()['metadata']['uid']}"
        stranger, user = session(), session()
        for path in (
            "/",
            "/?token=wrong",
            "/?token=é",
            "/static/page.js",
            "/curves",
            f"/runs/{ns.name}/run/logs.txt",
        ):
            assert stranger.get(base + path).status_code == 401
        assert stranger.post(delete, headers={"Origin": base}).status_code == 401

        welcome = user.get(address)
        assert (welcome.status_code, welcome.url) == (200, f"{base}/")
        assert "script-src 'self';" in welcome.headers["Content-Security-Policy"]
        for header in (
            {"Host": f"example.invalid:{port}"},
            {"Host": f"127.0.0.1.example.invalid:{port}"},
            {"Origin": "http://example.invalid"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
        ):
            assert user.get(address, headers=header).status_code == 403
            assert user.post(delete, headers={"Origin": base} | header).status_code == 403
        assert user.post(delete).status_code == 403
        assert user.get(delete).status_code == 404
        assert "made again" in user.post(f"{delete}0", headers={"Origin": base}).json()["error"]
        assert ns.find("trainingruns", "run")

        moved = stranger.get(address.replace("/?", "//example.invalid/?"), allow_redirects=False)
        assert not moved.headers["Location"].startswith("//")
        for path, status in [("/?page=x", 400), ("/compare?run=x", 400), (f"/runs/{ns.name}/a%2Fb", 400)]:
            assert user.get(base + path).status_code == status

        command = [*TRAININGRUN, "ui", "--no-browser", f"--port={port}", f"--kubeconfig={ns.kubeconfig}"]
        assert (
            f"cannot listen on port {port}" in subprocess.run(command, capture_output=True, text=True).stderr
        )


def test_no_secrets_value_is_on_any_page(ns):
    ns.create("secrets", "keys", stringData={"TOKEN": "hunter2-hunter2"})
    run = ns.python(
        "log_param('token', os.environ['TOKEN']); log_metric('m', 1); print('it is', os.environ['TOKEN']); sys.exit(1)",
        credentials=[{"secretName": "keys"}],
    )
    run.wait("Failed")
    run.wait_until(lambda status: status["tracking"]["params"])
    with dashboard(ns.kubeconfig, "-n", ns.name) as address:
        user, base = session(), address.partition("/?")[0]
        eventually(lambda: "TrainerFailed" in user.get(address).text)
        paths = [f"/runs/{ns.name}/run{below}" for below in ("", "/logs", "/logs.txt", "/manifest")]
        pages = [user.get(base + path).text for path in (*paths, "/", f"/compare?run={ns.name}/run")]
        assert ["it is ***" in page for page in pages[:3]] == [True] * 3
        assert not any("hunter2" in page for page in pages)

    ns.delete("secrets", "keys")
    with dashboard(ns.kubeconfig, "-n", ns.name) as address:
        user.get(address)
        page = user.get(address.partition("/?")[0] + paths[1]).text
        assert "the Secret keys cannot be read" in page
        assert "hunter2" not in page


def test_a_long_secret_of_the_defaults_is_masked_when_the_pods_are_gone(ns):
    token = "hunter2 $'\"" + "x y" * 60
    ns.create("secrets", "keys", stringData={"TOKEN": token})
    ns.set_defaults(credentials=[{"secretName": "keys"}])
    run = ns.python("log_param('token', 'Bearer ' + os.environ['TOKEN']); log_metric('m', 1)")
    run.wait_until(lambda status: status.get("phase") == "Succeeded" and status["tracking"]["params"])
    for pod in ns.list("pods"):
        ns.delete("pods", pod["metadata"]["name"])
    eventually(lambda: not ns.list("pods"))
    call = call_fields(
        PackagedFunction("f", ".:m:f", ROOT, []), {"login": {"token": token}, "plain": token}, 1
    )
    ns.apply(call | {"suspend": True, "parameters": {"plain": token}}, name="call")
    with dashboard(ns.kubeconfig, "-n", ns.name) as address:
        user, base = session(), address.partition("/?")[0]
        user.get(address)
        compared = "&".join(f"run={ns.name}/{name}" for name in ("run", "call", "deleted"))
        paths = [f"/runs/{ns.name}/{below}" for below in ("run", "call", "call/manifest")]
        pages = [user.get(base + path).text for path in (*paths, f"/compare?{compared}")]
    assert ["***" in page and "hunter2" not in page for page in pages] == [True] * 4
    assert "login" in pages[3]
    assert f"left out: {ns.name}/deleted" in pages[3]
