"""A thin asynchronous client. The `kubernetes` package does the login, exec plugins included."""

import asyncio
import json
import os
import ssl
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

import aiohttp
from kubernetes import client, config

from trainingrun import __version__
from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.engines import registry
from trainingrun.engines.protocol import JobKind

REQUEST_TIMEOUT = 20.0
_TOKEN_REUSE = 30.0
_LONGEST_RETRY_AFTER = 30.0


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        root = "api" if self.api_version == "v1" else "apis"
        parts = ["", root, self.api_version, *(["namespaces", namespace] if namespace else []), self.plural]
        return "/".join([*parts, *([name] if name else [])])


RUNS = Kind(names.API_VERSION, names.KIND, names.PLURAL)
SCHEDULES = Kind(names.API_VERSION, names.SCHEDULE_KIND, names.SCHEDULE_PLURAL)
PODS = Kind("v1", "Pod", "pods")
EVENTS = Kind("v1", "Event", "events")
SECRETS = Kind("v1", "Secret", "secrets")
SERVICES = Kind("v1", "Service", "services")
CONFIG_MAPS = Kind("v1", "ConfigMap", "configmaps")
QUOTAS = Kind("v1", "ResourceQuota", "resourcequotas")
NAMESPACES = Kind("v1", "Namespace", "namespaces")
LEASES = Kind("coordination.k8s.io/v1", "Lease", "leases")
DEFINITIONS = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
WORKLOADS = [Kind(f"kueue.x-k8s.io/{version}", "Workload", "workloads") for version in ("v1beta2", "v1beta1")]


def _by_name(kinds: Iterable[JobKind]) -> dict[str, Kind]:
    return {kind.name: Kind(kind.api_version, kind.name, kind.plural) for kind in kinds}


JOBS = _by_name(registry.job_kinds())
PREREQUISITES = _by_name(registry.prerequisites())
# What is created for a job, and goes with it.
DEPENDENTS = _by_name(kind for engine in registry.ENGINES for kind in engine.also_creates) | {
    kind.name: kind for kind in (SERVICES, CONFIG_MAPS)
}
CREATED = JOBS | PREREQUISITES | DEPENDENTS | {RUNS.name: RUNS}


class ApiError(Exception):
    def __init__(self, code: int, message: str, retry_after: float = 0.0) -> None:
        super().__init__(f"{code}: {message}" if code else message)
        # 0 when no answer came.
        self.code = code
        self.message = message
        # For how many seconds an overloaded server asked to be left alone.
        self.retry_after = retry_after


class NoCluster(Exception):
    pass


def login(kubeconfig: str | None = None) -> Any:
    """A `kubernetes` Configuration, from a kubeconfig or else from the pod's service account."""
    settings = client.Configuration()
    path = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        if not path and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)
        else:
            config.load_kube_config(path, client_configuration=settings, persist_config=False)
    except config.ConfigException as error:
        raise NoCluster(f"no cluster to connect to ({error}); set KUBECONFIG") from error
    return settings


def authorization(settings: Any) -> str | None:
    """The Authorization header. This can run an exec plugin, and so block."""
    header: str | None = settings.auth_settings().get("BearerToken", {}).get("value")
    return header


class Kube:
    _session: aiohttp.ClientSession

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self._headers: dict[str, str] = {}
        self._headers_until = 0.0

    async def __aenter__(self) -> Self:
        settings = self.settings
        context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file)
        if not settings.verify_ssl:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=context, limit=0),
            headers={"User-Agent": f"trainingrun/{__version__}"},
            read_bufsize=2**21,  # a watch delivers each object as one line
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Any = None,
        timeout: float = REQUEST_TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if time.monotonic() > self._headers_until:
            header = await asyncio.to_thread(authorization, self.settings)
            self._headers = {"Authorization": header} if header else {}
            self._headers_until = time.monotonic() + _TOKEN_REUSE
        patch = "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"
        content = patch if method == "PATCH" else "application/json"
        try:
            async with self._session.request(
                method,
                self.settings.host + path,
                params=query,
                data=None if body is None else json.dumps(body, separators=(",", ":")),
                headers=self._headers | {"Content-Type": content},
                proxy=self.settings.proxy,
                server_hostname=self.settings.tls_server_name,
                timeout=aiohttp.ClientTimeout(total=timeout),
            ) as response:
                if response.status == 401:
                    self._headers_until = 0.0
                if response.status >= 300:
                    raise ApiError(response.status, _message(await response.read()), _retry_after(response))
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"the API server did not answer ({type(error).__name__})") from error

    async def call(
        self, method: str, path: str, query: Mapping[str, str] | None = None, body: Any = None
    ) -> Obj:
        async with self.open(method, path, query, body) as response:
            content = await response.read()
        try:
            answer = json.loads(content)
        except ValueError:
            answer = None
        # A proxy's page would otherwise pass for a deletion that was done, or for a list with nothing in it.
        if not isinstance(answer, dict) or "kind" not in answer:
            raise ApiError(0, "something other than the API server answered")
        return answer

    async def find(self, path: str, query: Mapping[str, str] | None = None) -> Obj | None:
        try:
            return await self.call("GET", path, query)
        except ApiError as error:
            if error.code != 404:
                raise
            return None


def items(listing: Obj | None, kind: Kind) -> list[Obj]:
    """A list's items, which the API server sends without their kind."""
    found = (listing or {}).get("items") or []
    return [{"apiVersion": kind.api_version, "kind": kind.name} | item for item in found]


def _retry_after(response: aiohttp.ClientResponse) -> float:
    """The API server always gives seconds, never a date."""
    header = response.headers.get("Retry-After", "") if response.status == 429 else ""
    return min(float(header), _LONGEST_RETRY_AFTER) if header.isdecimal() else 0.0


def _message(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return body[:300].decode(errors="replace").strip()
