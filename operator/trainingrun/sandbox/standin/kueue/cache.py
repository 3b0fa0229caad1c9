"""The watched objects. A write goes through the cache, so the next decision sees it."""

import asyncio
import copy
from collections import defaultdict

from trainingrun.sandbox.kube import Object, SandboxApiError, SandboxKube
from trainingrun.sandbox.standin.kueue.kinds import KueueKind


class KueueCache:
    def __init__(self, kube: SandboxKube) -> None:
        self.kube = kube
        self.changed = asyncio.Event()
        self._objects: defaultdict[KueueKind, dict[tuple[str, str], Object]] = defaultdict(dict)

    async def watch(self, kind: KueueKind, **query: str) -> None:
        def changed(item: Object, gone: bool) -> None:
            if gone:
                self._drop(kind, item)
            else:
                self._keep(kind, item)

        await self.kube.watch(kind.path(), changed, **query)

    def all(self, kind: KueueKind) -> list[Object]:
        """The cache's own objects: copy one before changing it."""
        return list(self._objects[kind].values())

    def get(self, kind: KueueKind, namespace: str, name: str) -> Object | None:
        return self._objects[kind].get((namespace, name))

    async def create(self, kind: KueueKind, item: Object) -> None:
        self._keep(kind, await self.kube.call("POST", kind.path(item["metadata"]["namespace"]), item))

    async def save(self, kind: KueueKind, item: Object, subresource: str = "") -> None:
        """Replace the object, which fails if it has changed since it was read, and renew `item`."""
        path = f"{kind.path(*_key(item))}/{subresource}".rstrip("/")
        try:
            saved = await self.kube.call("PUT", path, item)
        except SandboxApiError as error:
            if error.code == 404:
                self._drop(kind, item)
            raise
        if _key(item) in self._objects[kind]:  # or else the watch has seen it go meanwhile
            self._keep(kind, saved)
        item["metadata"] = copy.deepcopy(saved["metadata"])

    def _keep(self, kind: KueueKind, item: Object) -> None:
        known = self._objects[kind].get(_key(item))
        if known is None or _version(known) < _version(item):
            self._objects[kind][_key(item)] = item | {"apiVersion": kind.api_version, "kind": kind.name}
            self.changed.set()

    def _drop(self, kind: KueueKind, item: Object) -> None:
        known = self._objects[kind].get(_key(item))
        if known and known["metadata"]["uid"] == item["metadata"]["uid"]:
            del self._objects[kind][_key(item)]
            self.changed.set()


def _key(item: Object) -> tuple[str, str]:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _version(item: Object) -> int:
    return int(item["metadata"]["resourceVersion"])
