"""A connection to a cluster: kubectl's way of logging in, plain JSON, and errors that name a fix.

The `kubernetes` package logs in (exec plugins too). Requests go through its connection pool and not its
generated methods, which differ between its versions and turn objects into classes that we do not need.
"""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from trainingrun import __version__
from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.client.errors import BadKubeconfig, NotFound, Unreachable, for_status
from trainingrun.errors import TrainingRunError

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse
    from websocket import WebSocket

TIMEOUT_SECONDS = 30
MERGE_PATCH = "application/merge-patch+json"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def segment(name: str) -> str:
    # The API server would read even an escaped slash as the start of a subresource.
    if name in ("", ".", "..") or "/" in name:
        raise TrainingRunError(f"{name!r} is not a name")
    return quote(name, safe="")


def runs_path(namespace: str | None, name: str | None = None) -> str:
    return _path(names.PLURAL, namespace, name)


def schedules_path(namespace: str | None, name: str | None = None) -> str:
    return _path(names.SCHEDULE_PLURAL, namespace, name)


def _path(plural: str, namespace: str | None, name: str | None) -> str:
    scope = f"/namespaces/{segment(namespace)}" if namespace else ""
    return f"/apis/{names.API_VERSION}{scope}/{plural}" + (f"/{segment(name)}" if name else "")


class Connection:
    def __init__(
        self,
        *,
        kubeconfig: str | None = None,
        context: str | None = None,
        namespace: str | None = None,
        on_delay: Callable[[str], None] = lambda reason: None,
        isolated: bool = False,
    ) -> None:
        """`on_delay` is told why a call that waits for the cluster is taking long.

        `isolated` is for a sandbox: the MLflow server and the store that the user's variables name are not its own.
        """
        from kubernetes.client import Configuration
        from kubernetes.client.rest import RESTClientObject

        self.on_delay, self.isolated = on_delay, isolated
        self._settings = Configuration()
        usual = _log_in(self._settings, kubeconfig, context)
        self.namespace = namespace or usual or "default"
        self.host: str = self._settings.host.rstrip("/")
        self._settings.connection_pool_maxsize = 256  # `logs` holds one per container
        self._pool = RESTClientObject(self._settings).pool_manager

    def within(self, namespace: str) -> Connection:
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def core(self, resource: str, name: str | None = None) -> str:
        return f"/api/v1/namespaces/{segment(self.namespace)}/{resource}" + (
            f"/{segment(name)}" if name else ""
        )

    def namespaces(self) -> list[str]:
        return [each["metadata"]["name"] for each in self.items("/api/v1/namespaces")]

    def get(self, path: str, **query: object) -> Obj:
        return self.send("GET", path, **query)

    def find(self, path: str) -> Obj | None:
        try:
            return self.get(path)
        except NotFound:
            return None

    def items(self, path: str, **query: object) -> list[Obj]:
        return [item for page in self.pages(path, **query) for item in page["items"]]

    def pages(self, path: str, **query: object) -> Iterator[Obj]:
        yield (page := self.get(path, limit=500, **query))
        while token := page["metadata"].get("continue"):
            yield (page := self.get(path, limit=500, **query, **{"continue": token}))

    def send(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        /,
        **query: object,
    ) -> Obj:
        data = self._open(method, path, query, body, content_type, False, TIMEOUT_SECONDS).data
        try:
            answer: Obj = json.loads(data)
        except ValueError as error:
            raise Unreachable(
                f"{self.host} did not answer with JSON. Check the kubeconfig's server"
            ) from error
        return answer

    def stream(self, path: str, longest_silence: float | None = None, /, **query: object) -> Iterator[bytes]:
        """The body's pieces as they arrive, for as long as the server keeps it open."""
        from urllib3.exceptions import HTTPError

        response = self._open("GET", path, query, None, "application/json", True, longest_silence)
        try:
            yield from response.stream(2**16)
        except HTTPError as error:
            raise Unreachable(f"lost the connection to {self.host}") from error
        finally:
            response.close()

    def watch(self, path: str, seconds: int, **query: object) -> Iterator[Obj]:
        """Events for that long. A connection that has gone dead raises Unreachable soon after."""
        pending = b""
        for piece in self.stream(path, seconds + 10, watch="true", timeoutSeconds=seconds, **query):
            *lines, pending = (pending + piece).split(b"\n")
            yield from map(json.loads, lines)

    def websocket(self, path: str, protocol: str, **query: object) -> WebSocket:
        from kubernetes.stream.ws_client import create_websocket
        from websocket import WebSocketBadStatusException, WebSocketException

        url = f"ws{self.host.removeprefix('http')}{path}?{urlencode(query, doseq=True)}"
        try:
            socket: WebSocket = create_websocket(
                self._settings, url, self._login() | {"sec-websocket-protocol": protocol}
            )
        except WebSocketBadStatusException as error:
            status = error.status_code
            raise for_status(status, self._refusal(status, error.resp_body or b"", path)) from error
        except (WebSocketException, OSError) as error:
            raise Unreachable(f"cannot open a WebSocket to the cluster at {self.host} ({error})") from error
        return socket

    def _login(self) -> dict[str, str]:
        """Asked for on each request, because that is when the client renews a token that has expired."""
        logins = self._settings.auth_settings().values()
        return {login["key"]: login["value"] for login in logins if login["value"]}

    def _open(
        self,
        method: str,
        path: str,
        query: dict[str, object],
        body: object,
        content_type: str,
        stream: bool,
        read_timeout: float | None,
    ) -> BaseHTTPResponse:
        import urllib3

        headers = {"Accept": "application/json, */*", "User-Agent": f"trainingrun/{__version__}"}
        headers |= self._login()
        if body is not None:
            headers["Content-Type"] = content_type
        given = urlencode({key: value for key, value in query.items() if value is not None})
        try:
            response: BaseHTTPResponse = self._pool.request(
                method,
                f"{self.host}{path}{'?' if given else ''}{given}",
                body=None if body is None else json.dumps(body),
                headers=headers,
                preload_content=not stream,
                timeout=urllib3.Timeout(connect=10, read=read_timeout),
                retries=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = error.__cause__ or error
            advice = "Check that it is up, and that --context or KUBECONFIG names the right one"
            raise Unreachable(f"cannot reach the cluster at {self.host} ({cause}). {advice}") from error
        if response.status >= 300:
            raise for_status(response.status, self._refusal(response.status, response.data, path))
        return response

    def _refusal(self, status: int, body: bytes, path: str) -> str:
        try:
            answer = json.loads(body)
            message, details = str(answer["message"]), answer.get("details") or {}
        except (ValueError, KeyError, TypeError):
            message, details = f"{self.host} answered HTTP {status}", {}
        if status == 401:
            return f"the cluster at {self.host} did not accept your credentials. Log in again"
        if status == 404 and details.get("kind") == names.PLURAL:
            return (
                f"no run {details.get('name')!r} in namespace {self.namespace!r}. "
                "`trainingrun list -A` shows every namespace's"
            )
        if status == 404 and path.startswith(f"/apis/{names.GROUP}/") and not details.get("kind"):
            return (
                f"the cluster at {self.host} has no TrainingRun CRD. Install the operator, or check --context"
            )
        return message


def _log_in(settings: Any, kubeconfig: str | None, context: str | None) -> str | None:
    """Fill in `settings` as kubectl would, and return the namespace that goes with them."""
    from kubernetes import config
    from yaml import YAMLError

    paths = kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    exists = any(path and Path(path).expanduser().exists() for path in paths.split(os.pathsep))
    try:
        if not exists and not kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(client_configuration=settings)
            return _OWN_NAMESPACE.read_text().strip()
        if not exists:
            raise BadKubeconfig(
                f"no kubeconfig at {paths}. Set KUBECONFIG or --kubeconfig; "
                "with no cluster, use `trainingrun run --local` or `trainingrun sandbox up`"
            )
        # Of several files kubectl lets the first choose the context, and this library the last.
        files = list(config.kube_config.KubeConfigMerger(paths).config_files.values())
        known = {each["name"]: each["context"] for file in files[::-1] for each in file.get("contexts") or []}
        chosen = context or next(filter(None, (file.get("current-context") for file in files)), None)
        if chosen not in known:
            problem = f"has no context {chosen!r}" if chosen else "has no current context"
            raise BadKubeconfig(
                f"{paths} {problem}. Give --context one of: {', '.join(known) or 'none there'}"
            )
        config.load_kube_config(paths, chosen, settings, persist_config=False)
        return str(known[chosen].get("namespace") or "")
    except YAMLError:
        # The parser's message would quote the line, which may hold a token.
        raise BadKubeconfig(f"cannot use the kubeconfig {paths}: it is not valid YAML") from None
    except (config.ConfigException, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadKubeconfig(f"cannot use the kubeconfig {paths}: {error}") from error
