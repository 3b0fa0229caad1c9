"""An HTTP front for the sandbox's MLflow, as a hosted server has: under a path, and checking credentials."""

import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

import requests

_PATH = "/team/repo.mlflow"


class MlflowGateway:
    """`with MlflowGateway(cluster.mlflow.uri) as gateway:` serves the same at `gateway.url`."""

    def __init__(self, upstream: str, authorization: str | None = None) -> None:
        self.down = False
        # Headers to add on the way to MLflow.
        self.headers: dict[str, str] = {}
        # Called with the path once MLflow has answered, and before the client hears of it.
        self.before_answer: Callable[[str], None] = lambda path: None
        self._upstream, self._authorization = upstream, authorization
        gateway = self

        class Handler(BaseHTTPRequestHandler):
            def relay(self) -> None:
                status, body = gateway._answer(self)
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}{_PATH}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request: BaseHTTPRequestHandler) -> tuple[int, bytes]:
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if self.down:
            return 503, b"down"
        if (given := request.headers.get("Authorization")) != self._authorization:
            # Some gateways do echo what they were sent.
            return 401, f"not valid: {given}".encode()
        with requests.Session() as http:
            http.trust_env = False
            answer = http.request(
                request.command,
                self._upstream + request.path.removeprefix(_PATH),
                data=body,
                headers={"Content-Type": "application/json"} | self.headers,
                timeout=60,
            )
        self.before_answer(request.path)
        return answer.status_code, answer.content
