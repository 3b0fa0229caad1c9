"""A Kubernetes client that speaks plain dicts, and a recorder of everything that a watch sees."""

import contextlib
import json
import threading
from pathlib import Path
from typing import Any

import requests

Object = dict[str, Any]

_GROUPS = {
    "apis/trainingrun.dev/v1alpha1": "trainingruns trainingschedules",
    "apis/kubeflow.org/v1": "pytorchjobs tfjobs",
    "apis/trainer.kubeflow.org/v1alpha1": "trainjobs trainingruntimes",
    "apis/jobset.x-k8s.io/v1alpha2": "jobsets",
    "apis/batch/v1": "jobs",
    "apis/apps/v1": "deployments",
    "apis/coordination.k8s.io/v1": "leases",
    "apis/scheduling.k8s.io/v1": "priorityclasses",
    "apis/apiextensions.k8s.io/v1": "customresourcedefinitions",
    "apis/rbac.authorization.k8s.io/v1": "roles rolebindings clusterroles clusterrolebindings",
    "apis/kueue.x-k8s.io/v1beta2": "workloads localqueues clusterqueues resourceflavors workloadpriorityclasses",
}
_PREFIXES = {plural: prefix for prefix, plurals in _GROUPS.items() for plural in plurals.split()}


class ApiError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message


class Kube:
    """Resources are named by their plural. With no namespace, calls are cluster-wide."""

    def __init__(self, kubeconfig: Path, namespace: str | None = None) -> None:
        # Imported here: it takes a second, which unit tests should not pay.
        from kubernetes import client, config

        login = client.Configuration()
        config.load_kube_config(str(kubeconfig), client_configuration=login)
        self.kubeconfig = kubeconfig
        self.server: str = login.host
        self.namespace = namespace
        self._http = requests.Session()
        self._http.trust_env = False
        self._http.verify = login.ssl_ca_cert
        if login.cert_file:
            self._http.cert = (login.cert_file, login.key_file)
        for token in login.api_key.values():
            self._http.headers["Authorization"] = token

    def path(self, plural: str, name: str = "") -> str:
        scope = f"namespaces/{self.namespace}" if self.namespace else ""
        return "/" + "/".join(filter(None, [_PREFIXES.get(plural, "api/v1"), scope, plural, name]))

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        __tracebackhide__ = True
        response = self._http.request(method, self.server + path, **{"timeout": 60} | options)
        if not response.ok:
            is_json = "json" in response.headers.get("Content-Type", "")
            raise ApiError(response.status_code, response.json()["message"] if is_json else response.text)
        return response

    def get(self, plural: str, name: str) -> Object:
        return self.request("GET", self.path(plural, name)).json()

    def find(self, plural: str, name: str) -> Object | None:
        try:
            return self.get(plural, name)
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    def list(self, plural: str, labels: str = "", fields: str = "") -> list[Object]:
        """An uninstalled kind has no objects."""
        query = {"labelSelector": labels, "fieldSelector": fields}
        try:
            return self.request("GET", self.path(plural), params=query).json()["items"]
        except ApiError as error:
            if error.code == 404:
                return []
            raise

    def create(self, plural: str, name: str, **body: Any) -> Object:
        """Built-in kinds need no `apiVersion` or `kind`: `create("secrets", "s", stringData={...})`."""
        body["metadata"] = body.get("metadata", {}) | {"name": name}
        return self.request("POST", self.path(plural), json=body, params={"fieldValidation": "Strict"}).json()

    def patch(self, plural: str, name: str, patch: Object) -> Object:
        """A merge patch. For a subresource, name it: `patch("pods", "p/status", ...)`."""
        return self.request(
            "PATCH",
            self.path(plural, name),
            json=patch,
            headers={"Content-Type": "application/merge-patch+json"},
            params={"fieldValidation": "Strict"},
        ).json()

    def delete(self, plural: str, name: str = "", **options: Any) -> None:
        """Like kubectl, but without waiting. With no name, deletes them all."""
        try:
            self.request(
                "DELETE", self.path(plural, name), json={"propagationPolicy": "Background"} | options
            )
        except ApiError as error:
            if error.code != 404:
                raise


class Recorder:
    """Every version of every object of one kind, in order. Polling would miss the brief ones."""

    def __init__(self, kube: Kube, plural: str) -> None:
        self.versions: list[Object] = []
        self._kube = Kube(kube.kubeconfig, kube.namespace)
        self._path = kube.path(plural)
        self._stopped = threading.Event()
        self._list()
        threading.Thread(target=self._follow, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _list(self) -> None:
        listed = self._kube.request("GET", self._path).json()
        self.versions += listed["items"]
        self._position = listed["metadata"]["resourceVersion"]

    def _follow(self) -> None:
        while not self._stopped.is_set():
            with contextlib.suppress(requests.RequestException, ApiError):
                self._watch()
            self._stopped.wait(0.1)

    def _watch(self) -> None:
        query = {
            "watch": "1",
            "resourceVersion": self._position,
            "timeoutSeconds": "20",
            "allowWatchBookmarks": "true",
        }
        with self._kube.request("GET", self._path, params=query, stream=True) as response:
            for line in response.iter_lines(chunk_size=None):
                event = json.loads(line)
                if event["type"] == "ERROR":  # the history is lost, as after an upgrade of the CRD
                    self._list()
                    return
                self._position = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self.versions.append(event["object"])
