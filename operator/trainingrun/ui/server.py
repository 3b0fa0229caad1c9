"""The routes. Pages read the cluster with blocking calls, so each is made in a thread."""

import asyncio
import importlib.util
import itertools
import secrets
import signal
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from trainingrun.api.base import Obj
from trainingrun.client.cluster import Connection
from trainingrun.client.errors import ClusterError
from trainingrun.client.live_runs import LiveRuns
from trainingrun.errors import TrainingRunError
from trainingrun.ui import actions, guard
from trainingrun.ui.dashboard import Dashboard, PageRequest, Rendering
from trainingrun.ui.pages import comparison, curves, gpus, logs, run, run_list, schedules
from trainingrun.ui.rendering import TEMPLATES

View = Callable[[Dashboard, PageRequest], Rendering]

_RUN = "/runs/{namespace}/{name}"
_PAGES: dict[str, View] = {
    "/": run_list.page,
    "/compare": comparison.page,
    "/gpus": gpus.page,
    "/schedules": schedules.list_page,
    "/schedules/{namespace}/{name}": schedules.page,
    _RUN: run.overview,
    f"{_RUN}/logs": logs.page,
    f"{_RUN}/checkpoints": run.checkpoints,
    f"{_RUN}/manifest": run.manifest,
}
# Sent when a page reloads its own content. It then shows an error itself, which is no failed request.
_REFRESH = "X-Refresh"
_LINES_AT_ONCE = 2000


def serve(cluster: Connection, only_own_namespace: bool, port: int, announce: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM. `announce` is given the address, with its token."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise TrainingRunError(f"cannot listen on port {port}: {error.strerror}. Leave out --port") from error
    live, token = LiveRuns(cluster, only_own_namespace), secrets.token_urlsafe(24)
    port = listener.getsockname()[1]
    app = _application(Dashboard(cluster, live), token, port)

    async def run_until_stopped() -> None:
        stopped, runner = asyncio.Event(), web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        announce(f"http://127.0.0.1:{port}/?token={token}")
        await stopped.wait()
        await runner.cleanup()

    live.start()
    try:
        asyncio.run(run_until_stopped())
    finally:
        live.stop()


def _application(dashboard: Dashboard, token: str, port: int) -> web.Application:
    app = web.Application(middlewares=[guard.guard(token, port)], client_max_size=4096)
    app.on_response_prepare.append(guard.add_headers)
    for route, view in _PAGES.items():
        app.router.add_get(route, _page(dashboard, view))
    app.router.add_get("/curves", _data(dashboard, curves.data))
    app.router.add_get(f"{_RUN}/logs.txt", _whole_log(dashboard))
    app.router.add_post(
        "/{kind:runs|schedules}/{namespace}/{name}/{action}", _data(dashboard, actions.perform)
    )
    app.router.add_get("/static/plotly.js", _plotly)
    app.router.add_static("/static", Path(__file__).with_name("static"))
    app.router.add_get("/{anything:.*}", _page(dashboard, _no_such_page))
    return app


def _values(request: web.Request) -> PageRequest:
    return PageRequest(request.match_info, request.query)


def _no_such_page(*_: object) -> Rendering:
    raise ClusterError(404, "There is no page at this address.")


def _page(dashboard: Dashboard, view: View) -> Handler:
    def render(request: web.Request) -> web.Response:
        status = 200
        try:
            template, values = view(dashboard, _values(request))
        except TrainingRunError as error:
            code = error.code if isinstance(error, ClusterError) else 400
            passing = isinstance(error, ClusterError) and error.transient
            status = 200 if _REFRESH in request.headers else 503 if passing else code
            template, values = "error.html", {"message": str(error), "code": code, "passing": passing}
        common = {"path": request.path, "query": request.query, "host": dashboard.cluster.host}
        html = TEMPLATES.get_template(template).render(common | values, outage=dashboard.live.outage)
        return web.Response(text=html, content_type="text/html", status=status)

    async def handle(request: web.Request) -> web.Response:
        return await asyncio.to_thread(render, request)

    return handle


def _data(dashboard: Dashboard, read: Callable[[Dashboard, PageRequest], Obj]) -> Handler:
    """The answer has `error` if it could not be done."""

    async def handle(request: web.Request) -> web.Response:
        try:
            return web.json_response(await asyncio.to_thread(read, dashboard, _values(request)))
        except TrainingRunError as error:
            return web.json_response({"error": str(error)})

    return handle


def _whole_log(dashboard: Dashboard) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/plain; charset=utf-8"})
        response.headers["Content-Disposition"] = "attachment"
        await response.prepare(request)
        with closing(logs.whole(dashboard, _values(request))) as lines, suppress(ConnectionError):
            while text := await asyncio.to_thread("".join, itertools.islice(lines, _LINES_AT_ONCE)):
                await response.write(text.encode())
        return response

    return handle


async def _plotly(_: web.Request) -> web.Response:
    """Found and not imported: only the package's script is wanted."""
    package = importlib.util.find_spec("plotly")
    if package is None or package.origin is None:
        raise web.HTTPNotFound(text="The package plotly is not installed.")
    script = Path(package.origin).with_name("package_data") / "plotly.min.js"
    # With this hint Chromium compiles it in the background, which halves the time that the page stands still.
    body = b"//# allFunctionsCalledOnLoad\n" + await asyncio.to_thread(script.read_bytes)
    cached = {"Cache-Control": "private, max-age=3600"}
    return web.Response(body=body, content_type="text/javascript", charset="utf-8", headers=cached)
