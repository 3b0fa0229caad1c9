"""Checks whether a run could train in a namespace. It only reads, unless it is told to try from a pod."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from urllib.parse import urlsplit

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.defaults import apply_defaults
from trainingrun.api.merge import tidy
from trainingrun.client import installation
from trainingrun.client.checks.engines import check_engines, chosen_engine
from trainingrun.client.checks.projects import Projects
from trainingrun.client.checks.queues import Queues
from trainingrun.client.checks.result import CheckResult
from trainingrun.client.cluster import Connection, runs_path, segment
from trainingrun.client.durations import age
from trainingrun.client.errors import ClusterError, Forbidden, NotFound
from trainingrun.client.pods.pod_checks import check_in_pod
from trainingrun.client.runs import RunView
from trainingrun.client.storage.claims import claim_troubles
from trainingrun.engines.protocol import Engine
from trainingrun.engines.versions import PROJECTS, Project
from trainingrun.errors import TrainingRunError
from trainingrun.expand.gpus import BUILT_IN

_DEFAULTS = f"the ConfigMap {names.DEFAULTS_CONFIG_MAP}"


def run_checks(
    cluster: Connection, spec: Obj | None = None, in_pod: bool = False
) -> Iterator[tuple[str, CheckResult]]:
    """Each check's name and result, as soon as it is known. `spec` is laid over the namespace's defaults."""
    return _Checks(cluster, spec or {}, in_pod).results()


class _Checks:
    def __init__(self, cluster: Connection, spec: Obj, in_pod: bool) -> None:
        self._cluster = cluster
        self._spec = spec
        self._in_pod = in_pod
        self._projects = Projects(cluster)

    def results(self) -> Iterator[tuple[str, CheckResult]]:
        checks: dict[str, Callable[[], CheckResult | None]] = {
            "cluster": self._server,
            "CRD": self._crd,
            "access": self._access,
            "operator": self._operator_health,
            "engine": lambda: check_engines(self._cluster, self._projects, self._settings),
            **{project.name: partial(self._project, project) for project in PROJECTS},
            "admission": lambda: self._queues.management(self._engine) if self._engine else None,
            "queue": lambda: self._queues.local_queue(),
            "GPUs": self._gpus,
            "MLflow": self._mlflow,
            "storage": self._storage,
            "claims": self._claims,
            "inputs": lambda: self._from_pod("inputs") if self._spec.keys() & {"code", "inputs"} else None,
        }
        for name, check in checks.items():
            try:
                result = check()
            except TrainingRunError as error:
                result = CheckResult("unknown" if isinstance(error, Forbidden) else "fail", str(error))
            if result is None:
                continue
            yield name, result
            if name == "cluster" and result.state == "fail":
                return

    @cached_property
    def _operator(self) -> installation.Operator | None:
        return installation.find_operator(self._cluster)

    @cached_property
    def _settings(self) -> Obj:
        return apply_defaults(tidy(self._spec), installation.default_layers(self._cluster, self._operator))

    @cached_property
    def _engine(self) -> Engine | None:
        return chosen_engine(self._cluster, self._settings)

    @cached_property
    def _queues(self) -> Queues:
        gpu_class = self._operator.settings.get("DEFAULT_GPU_CLASS", "nvidia") if self._operator else None
        return Queues(self._cluster, self._projects, self._settings, gpu_class)

    @cached_property
    def _pod_report(self) -> dict[str, tuple[bool, str]] | TrainingRunError:
        try:
            # The pod would wait for it.
            if (claims := self._claims()) and claims.state == "fail":
                return TrainingRunError(claims.detail)
            return check_in_pod(self._cluster, self._operator, self._settings)
        except TrainingRunError as error:
            return error

    def _from_pod(self, subject: str) -> CheckResult | None:
        if not self._in_pod:
            return None
        if isinstance(report := self._pod_report, TrainingRunError):
            raise report
        if subject not in report:
            return None
        works, detail = report[subject]
        return CheckResult("ok" if works else "fail", f"from a pod: {detail}")

    def _claims(self) -> CheckResult | None:
        if troubles := sorted(claim_troubles(self._cluster, self._settings), reverse=True):
            return CheckResult("fail" if troubles[0].fatal else "warn", troubles[0].message)
        return None

    def _server(self) -> CheckResult:
        cluster = self._cluster
        version = cluster.get("/version")["gitVersion"]
        with suppress(Forbidden):
            cluster.get(f"/api/v1/namespaces/{segment(cluster.namespace)}")
        return CheckResult("ok", f"Kubernetes {version} at {cluster.host}, namespace {cluster.namespace}")

    def _crd(self) -> CheckResult:
        if self._cluster.find(f"/apis/{names.API_VERSION}"):
            return CheckResult("ok", f"{names.PLURAL}.{names.API_VERSION}")
        return CheckResult(
            "fail", f"{names.API_VERSION} is not served. Install the operator, which brings its CRD"
        )

    def _access(self) -> CheckResult:
        needs = [(verb, names.GROUP, names.PLURAL, "") for verb in ("create", "update", "patch", "list")]
        denied = []
        for verb, group, resource, part in [*needs, ("list", "", "pods", ""), ("get", "", "pods", "log")]:
            attributes = {"verb": verb, "group": group, "resource": resource, "subresource": part}
            review = {"spec": {"resourceAttributes": attributes | {"namespace": self._cluster.namespace}}}
            answer = self._cluster.send(
                "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review
            )
            if not answer["status"]["allowed"]:
                denied.append(f"{verb} {resource}/{part}".rstrip("/"))
        if denied:
            return CheckResult(
                "warn", f"you may not {', '.join(denied)}. Ask for the role `edit` in this namespace"
            )
        return CheckResult("ok", "you may submit runs and read their logs")

    def _operator_health(self) -> CheckResult:
        if operator := self._operator:
            metadata, ready = (
                operator.deployment["metadata"],
                operator.deployment["status"].get("readyReplicas", 0),
            )
            where = f"-n {metadata['namespace']} deployment/{metadata['name']}"
            if not ready:
                return CheckResult("fail", f"no replica is ready. See why: kubectl logs {where}")
            if not operator.watches(self._cluster.namespace):
                return CheckResult(
                    "fail", f"it watches only {operator.settings['NAMESPACES']}. Add this namespace"
                )
        listed = installation.readable(self._cluster, runs_path(self._cluster.namespace), limit=500)
        runs = [RunView(body) for body in (listed or {}).get("items", [])]
        for run in runs:
            if run.neglected:
                detail = f"{run.name} has had no answer for {age(run.edited)}"
                return CheckResult(
                    "fail", f"{detail}. Check that an operator runs, and watches this namespace"
                )
        if operator:
            return CheckResult("ok", f"{metadata['namespace']}/{metadata['name']}, ready replicas: {ready}")
        if any(run.observed for run in runs):
            return CheckResult("ok", "no Deployment to see, but every run here has been answered")
        return CheckResult("unknown", "no Deployment to see, and no run here to judge by. Submit one")

    def _project(self, project: Project) -> CheckResult | None:
        if not (version := self._projects.served_version(project)):
            return None
        return self._projects.check(project, version, self._engine.name if self._engine else None)

    def _gpus(self) -> CheckResult:
        classes = {(d.resource or d.memory_resource): name for name, d in reversed(BUILT_IN.items())}
        totals: Counter[tuple[str, str]] = Counter()
        for node in self._cluster.items("/api/v1/nodes"):
            usable = not node["spec"].get("unschedulable")
            for resource, amount in node["status"].get("allocatable", {}).items() if usable else []:
                name = classes.get(resource) or "".join(re.findall(r"^nvidia\.com/(mig-.+)", resource))
                if name and amount.isdecimal():
                    totals[resource, name] += int(amount)
        if found := [
            f"{count} {resource} (class {name})" for (resource, name), count in sorted((+totals).items())
        ]:
            return CheckResult("ok", ", ".join(found))
        return CheckResult(
            "warn",
            "no node offers a GPU of a built-in class. CPU runs work; for GPUs, check the device plugin",
        )

    def _mlflow(self) -> CheckResult:
        from trainingrun.tracking.origins import Origins

        tracking = self._settings.get("tracking", {})
        if not (uri := tracking.get("uri")):
            return self._unset("tracking.uri", "report no metrics")
        if operator := self._operator:
            own = installation.defaults_from(operator.settings.get("DEFAULTS", ""), "TRAININGRUN_DEFAULTS")
            listed = [
                *operator.settings.get("MLFLOW_ORIGINS", "").split(","),
                own.get("tracking", {}).get("uri", ""),
            ]
            if not Origins(listed).allows(uri):
                return CheckResult(
                    "fail", f"the operator may not call {uri}. Add it to the chart's mlflowOrigins"
                )
        return self._missing_secret(tracking) or self._from_pod("MLflow") or self._service(uri) or _ping(uri)

    def _storage(self) -> CheckResult:
        from trainingrun.client.storage.stores import access_for, needs_cluster
        from trainingrun.storage.backends import open_store
        from trainingrun.storage.errors import RetryPolicy, TransferError, Unavailable
        from trainingrun.storage.store import as_folder, split_uri

        storage = self._settings.get("storage", {})
        if not (uri := storage.get("uri")):
            return self._unset("storage.uri", "keep no checkpoint or model")
        if result := self._missing_secret(storage) or self._from_pod("storage"):
            return result
        if needs_cluster(uri):
            return CheckResult("unknown", f"only a pod can try {uri}. Add --in-pod")
        access = access_for(self._cluster, storage, uri)
        if access.endpoint and (inside := self._service(access.endpoint)):
            return inside
        if not access.keys:
            return CheckResult(
                "unknown",
                f"{uri} is used with keys or an identity that you cannot read. Add --in-pod to try it",
            )
        try:
            open_store(uri, access, RetryPolicy(0)).list(as_folder(split_uri(uri)[1]), 1)
        except Unavailable as error:
            return CheckResult("warn", f"from this machine: {error} Pods may still reach it")
        except TransferError as error:
            return CheckResult("fail", str(error))
        return CheckResult("ok", f"{uri} can be listed with the keys in {storage['secretName']}")

    def _unset(self, field: str, consequence: str) -> CheckResult:
        # Raises for a user who may not read the defaults, and so cannot know.
        self._cluster.find(self._cluster.core("configmaps", names.DEFAULTS_CONFIG_MAP))
        unseen = "" if self._operator else ", unless the operator has one"
        return CheckResult(
            "warn", f"no default {field}{unseen}. Runs without their own {consequence}; set it in {_DEFAULTS}"
        )

    def _missing_secret(self, section: Obj) -> CheckResult | None:
        try:
            if "secretName" in section:
                self._cluster.get(self._cluster.core("secrets", section["secretName"]))
        except ClusterError as error:
            # Users often may not read Secrets, and that says nothing of whether it is there.
            if isinstance(error, NotFound):
                return CheckResult(
                    "fail", f"the Secret {section['secretName']} is not in this namespace. Create it"
                )
        return None

    def _service(self, uri: str) -> CheckResult | None:
        """For an address that only pods can reach: whether anything stands behind it."""
        if not (match := re.fullmatch(r"([^.]+)\.([^.]+)\.svc(\..+)?", urlsplit(uri).hostname or "")):
            return None
        slices = self._cluster.items(
            f"/apis/discovery.k8s.io/v1/namespaces/{segment(match[2])}/endpointslices",
            labelSelector=f"kubernetes.io/service-name={match[1]}",
        )
        if any(
            end.get("conditions", {}).get("ready", True) for each in slices for end in each["endpoints"] or []
        ):
            return CheckResult("ok", f"{uri} is a Service with a ready endpoint")
        return CheckResult(
            "fail", f"no ready pod stands behind {uri}. See: kubectl get pods,services -n {match[2]}"
        )


def _ping(uri: str) -> CheckResult:
    """Sends no credentials."""
    import urllib3

    try:
        status = urllib3.request("GET", f"{uri.rstrip('/')}/health", timeout=5, retries=False).status
    except urllib3.exceptions.HTTPError:
        return CheckResult(
            "warn", f"{uri} does not answer from this machine. Check that it is up, and that pods reach it"
        )
    if status in (200, 401, 403):
        return CheckResult("ok", f"{uri} answers" + ("" if status == 200 else ", and asks for credentials"))
    return CheckResult("warn", f"{uri}/health answers HTTP {status}. Check that this is MLflow's own address")
