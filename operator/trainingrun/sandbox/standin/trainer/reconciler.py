"""The loop that both controllers share. Every pass reads live, so it needs no cache."""

import asyncio
import copy
from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import UTC, datetime
from typing import ClassVar

from trainingrun.sandbox.kube import Object, SandboxApiError, SandboxKube, core
from trainingrun.sandbox.standin.trainer.objects import Key
from trainingrun.sandbox.standin.work_queue import RetryQueue

_MAX_MESSAGE = 1024


class StandInReconciler(ABC):
    """Calls `reconcile` for an object when it or one of its children changes."""

    api_version: ClassVar[str]
    kind: ClassVar[str]
    children: ClassVar[dict[str, str]]
    """The path and the label selector of each watch."""

    def __init__(self, kube: SandboxKube) -> None:
        self._kube = kube
        self._queue = RetryQueue(self._pass)
        self._recorded: dict[str, set[tuple[str, str]]] = {}

    @abstractmethod
    async def reconcile(self, body: Object, before: Object) -> None:
        """`body` may be changed; `before` is how the API server has it."""

    async def run(self) -> None:
        def changed(body: Object, gone: bool) -> None:
            if gone:
                self._recorded.pop(body["metadata"]["uid"], None)
            self._queue.add(Key.of(body))

        def child_changed(child: Object, _gone: bool) -> None:
            for owner in child["metadata"].get("ownerReferences", []):
                if owner["kind"] == self.kind:
                    self._queue.add(Key(child["metadata"]["namespace"], owner["name"]))

        watch = self._kube.watch
        await asyncio.gather(
            watch(f"/apis/{self.api_version}/{self.kind.lower()}s", changed),
            *(watch(path, child_changed, labelSelector=labels) for path, labels in self.children.items()),
            self._queue.run(),
        )

    def _path(self, key: Key) -> str:
        return f"/apis/{self.api_version}/namespaces/{key.namespace}/{self.kind.lower()}s/{key.name}"

    async def _pass(self, key: Key) -> None:
        if body := await self._kube.find(self._path(key)):
            await self.reconcile(copy.deepcopy(body), body)

    async def _save_status(self, body: Object, before: Object) -> None:
        if body.get("status") != before.get("status"):
            await self._kube.call("PUT", f"{self._path(Key.of(body))}/status", body)

    async def _record(self, body: Object, severity: str, reason: str, message: str) -> None:
        """As with the real controllers, an Event has no `lastTimestamp` or `count` that a repeat could raise."""
        metadata, component = body["metadata"], f"{self.kind.lower()}-controller"
        recorded = self._recorded.setdefault(metadata["uid"], set())
        if (reason, metadata["resourceVersion"]) in recorded:
            return
        subject = {key: metadata[key] for key in ("namespace", "name", "uid", "resourceVersion")}
        event = {
            "metadata": {"generateName": f"{metadata['name']}-"},
            "involvedObject": subject | {"apiVersion": self.api_version, "kind": self.kind},
            "reportingComponent": component,
            "reportingInstance": component,
            "action": "Reconciling",
            "eventTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "type": severity,
            "reason": reason,
            "message": message[:_MAX_MESSAGE],
        }
        with suppress(SandboxApiError):  # Events are best effort
            await self._kube.call("POST", core(metadata["namespace"], "events"), event)
            recorded.add((reason, metadata["resourceVersion"]))
