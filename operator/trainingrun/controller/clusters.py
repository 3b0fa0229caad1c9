"""The clusters that the administrator registered, and the calls to their API servers."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Literal

from pydantic import ValidationError

from trainingrun.api import names
from trainingrun.api.base import Model, Obj
from trainingrun.api.hashes import digest
from trainingrun.api.results import Problem
from trainingrun.api.status import Phase, Reason, Status
from trainingrun.controller.kube import RUNS, ApiError, Kube, NoCluster, login
from trainingrun.lifecycle.plan import HandOver, Withdraw
from trainingrun.lifecycle.receipt import receipt_text


class Cluster(Model):
    kubeconfig: str
    """The path of its kubeconfig, in the operator's own file system."""
    namespaces: list[str]
    """The namespaces here that may use it; `*` for all."""
    namespace: str | None = None
    """The namespace there. Default: the same name as here."""

    def admits(self, namespace: str) -> bool:
        return namespace in self.namespaces or "*" in self.namespaces


@dataclass
class Clusters:
    registered: Mapping[str, Cluster]
    exits: AsyncExitStack = field(default_factory=AsyncExitStack)
    _clients: dict[str, Kube] = field(default_factory=dict)

    def may_use(self, cluster: str, namespace: str) -> bool:
        return cluster in self.registered and self.registered[cluster].admits(namespace)

    async def hand_over(self, namespace: str, errand: HandOver) -> Status | Problem:
        try:
            kube, there = await self._connect(errand.cluster, namespace)
            body = await self._apply(kube, there, errand)
            status = Status.model_validate(body.get("status") or {})
        except (ApiError, ValidationError) as error:
            return _problem(errand.cluster, error)
        if status.observed_generation != body["metadata"]["generation"] or status.phase not in tuple(Phase):
            message = (
                f"Waiting for the operator on cluster {errand.cluster} to look at TrainingRun {errand.name}."
            )
            return Problem(Reason.STARTING, message)
        return status

    async def _apply(self, kube: Kube, namespace: str, errand: HandOver) -> Obj:
        path, applied = RUNS.path(namespace, errand.name), {names.ANNOTATION_APPLIED: digest(errand.spec)}
        found = await kube.find(path)
        if found is None and errand.spec is None:
            ended = Status(
                phase=Phase.FAILED, reason=Reason.DISRUPTED, message="It was deleted.", observed_generation=1
            )
            return {"metadata": {"generation": 1}, "status": ended.to_json()}
        if found is None:
            annotations = errand.annotations | applied
            if errand.finished:
                annotations[names.ANNOTATION_RECEIPT] = receipt_text(namespace, errand.name, errand.finished)
            metadata = {"name": errand.name, "labels": errand.labels, "annotations": annotations}
            body = {
                "apiVersion": names.API_VERSION,
                "kind": names.KIND,
                "metadata": metadata,
                "spec": errand.spec,
            }
            return await kube.call("POST", RUNS.path(namespace), {"fieldValidation": "Strict"}, body)
        metadata = found["metadata"]
        if (metadata.get("labels") or {}).get(names.LABEL_ORIGIN) != errand.labels[names.LABEL_ORIGIN]:
            raise ApiError(409, f"TrainingRun {errand.name} exists there and is not this run's")
        if errand.stop and not found["spec"].get(errand.stop):
            metadata["annotations"] = (metadata.get("annotations") or {}) | applied
            return await kube.call("PUT", path, body=found | {"spec": found["spec"] | {errand.stop: True}})
        if errand.spec is None or applied.items() <= (metadata.get("annotations") or {}).items():
            return found
        metadata["annotations"] = (metadata.get("annotations") or {}) | applied
        return await kube.call("PUT", path, {"fieldValidation": "Strict"}, found | {"spec": errand.spec})

    async def withdraw(self, namespace: str, errand: Withdraw) -> Problem | Literal[True]:
        try:
            kube, there = await self._connect(errand.cluster, namespace)
            # In the foreground, so that the run is not gone before its job is.
            await kube.call("DELETE", RUNS.path(there, errand.name), body={"propagationPolicy": "Foreground"})
        except ApiError as error:
            return True if error.code == 404 else _problem(errand.cluster, error)
        return Problem(Reason.STARTING, f"Waiting for the run to stop on cluster {errand.cluster}.")

    async def _connect(self, name: str, namespace: str) -> tuple[Kube, str]:
        # Checked on every call: a status, and so a cluster's name in it, can come from a forged receipt.
        if not self.may_use(name, namespace):
            raise ApiError(403, "it is not registered for this namespace")
        cluster = self.registered[name]
        if name not in self._clients:
            try:
                settings = await asyncio.to_thread(login, cluster.kubeconfig)
                self._clients[name] = await self.exits.enter_async_context(Kube(settings))
            except (NoCluster, OSError) as error:
                raise ApiError(0, "its kubeconfig cannot be read") from error
        return self._clients[name], cluster.namespace or namespace


def _problem(cluster: str, error: ApiError | ValidationError) -> Problem:
    if isinstance(error, ValidationError):
        cause = "its status cannot be read; upgrade the operator here"
    elif error.code == 404:
        cause = f"{error.message}; check that the namespace and the TrainingRun CRD exist there"
    else:
        cause = error.message
    return Problem(
        Reason.CLUSTER_UNREACHABLE, f"Cluster {cluster} cannot be used: {cause}. It is tried again."
    )
