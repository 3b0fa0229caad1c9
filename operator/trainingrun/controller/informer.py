"""List and watch, for the kinds that a controller only reads, and for those that a cluster may lack.

An informer says when it has listed, and reports the deletions that it missed while disconnected. For pods
and jobs both matter: a pod that stays Running in the cache would keep its run alive for ever.
"""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from trainingrun.api.base import Obj
from trainingrun.controller.kube import DEFINITIONS, ApiError, Kind, Kube, items
from trainingrun.controller.object_cache import AfterList

log = logging.getLogger(__name__)

PAGE = 100
# How often to look for a missing kind if its CRD cannot be watched, and to retry after an error.
_ABSENT_PAUSE = 5.0
_ERROR_PAUSE = 1.0
# An API server that has just started refuses everyone until it has read its RBAC rules.
_PASSING_REFUSALS = 60
SLACK = 5.0


@dataclass(kw_only=True)
class Watch:
    """Where one watch delivers its objects, and what the probes know of it."""

    kind: Kind
    namespace: str | None
    timeout: float
    # Called with an object, and whether it was deleted.
    changed: Callable[[Obj, bool], None]
    before_list: Callable[[], AfterList] = lambda: lambda _: None
    synced: asyncio.Event = field(default_factory=asyncio.Event)
    last_answer: float = field(default_factory=time.monotonic)

    @property
    def alive(self) -> bool:
        """A working watch is answered at least once in each time-out, by its own renewal."""
        return time.monotonic() - self.last_answer < 2 * (self.timeout + SLACK)

    def note_answer(self) -> None:
        self.last_answer = time.monotonic()

    def put_page(self, page: Obj) -> set[str]:
        """Deliver one page of a list, and return its UIDs."""
        self.note_answer()
        bodies = items(page, self.kind)
        for body in bodies:
            self.changed(body, False)
        return {body["metadata"]["uid"] for body in bodies}


@dataclass(kw_only=True)
class Informer(Watch):
    kube: Kube
    selector: Mapping[str, str]
    # Versions of the kind to fall back on.
    older: Sequence[Kind] = ()
    # Called with whether the cluster has this kind.
    on_served: Callable[[bool], None] = lambda _: None
    # If set, a kind that may not be read counts as absent too, and this is told why the kind is absent.
    on_unavailable: Callable[[ApiError], None] | None = None
    # For objects whose loss would be acted on: being refused does not prove that they are gone.
    keep_if_refused: bool = False
    _refusals_left: int = field(default=0, init=False)

    async def run(self) -> None:
        version, logged, versions = None, False, [self.kind, *self.older]
        while True:
            try:
                version = await self._watch(version or await self._list())
                logged, self._refusals_left = False, _PASSING_REFUSALS
            except ApiError as error:
                if error.code == 404 and self.kind != versions[-1]:
                    version, self.kind = None, versions[versions.index(self.kind) + 1]
                    continue
                if error.code == 404:
                    version, self.kind = None, versions[0]
                    self._absent(error)
                    await self._wait_for_definition()
                elif error.code == 403 and self.on_unavailable and self._refusals_left:
                    self._refusals_left -= 1
                    self.note_answer()
                elif error.code == 403 and self.on_unavailable:
                    version = None
                    self._absent(error)
                    await asyncio.sleep(_ABSENT_PAUSE)
                elif error.code == 410 or "Too large resource version" in error.message:
                    version = None
                    continue
                elif error.code >= 500 and self.on_unavailable and not self.synced.is_set():
                    self._absent(error)  # such as a conversion webhook that is down
                elif not logged:
                    logged = True
                    log.warning("Watching %s failed, and is tried again: %s", self.kind.plural, error)
                await asyncio.sleep(max(_ERROR_PAUSE, error.retry_after))
            except Exception:
                log.exception("Watching %s failed, and starts again", self.kind.plural)
                version = None
                await asyncio.sleep(_ERROR_PAUSE)

    def _absent(self, error: ApiError) -> None:
        if self.on_unavailable:
            self.on_unavailable(error)
        self.note_answer()
        self.on_served(False)
        if error.code == 404 or not self.keep_if_refused:
            self.before_list()(set())
        self._refusals_left = 0
        self.synced.set()

    async def _wait_for_definition(self) -> None:
        query = {
            "fieldSelector": f"metadata.name={self.kind.plural}.{self.kind.api_version.partition('/')[0]}",
            "watch": "true",
            "resourceVersion": "0",
            "timeoutSeconds": str(int(self.timeout)),
        }
        try:
            while True:
                async with self.kube.open(
                    "GET", DEFINITIONS.path(), query, timeout=self.timeout + SLACK
                ) as stream:
                    self.note_answer()
                    if await stream.content.read(1):
                        return
        except ApiError:
            await asyncio.sleep(_ABSENT_PAUSE)

    async def _list(self) -> str:
        after_list, uids = self.before_list(), set()
        more: dict[str, str] = {}
        while True:
            query = {**self.selector, "limit": str(PAGE), **more}
            page = await self.kube.call("GET", self.kind.path(self.namespace), query)
            uids |= self.put_page(page)
            if not page["metadata"].get("continue"):
                break
            more = {"continue": page["metadata"]["continue"]}
        after_list(uids)
        self._refusals_left = _PASSING_REFUSALS
        self.on_served(True)
        self.synced.set()
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, version: str) -> str:
        query = {
            **self.selector,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(int(self.timeout)),
        }
        async with self.kube.open(
            "GET", self.kind.path(self.namespace), query, timeout=self.timeout + SLACK
        ) as stream:
            self.note_answer()
            async for line in stream.content:
                self.note_answer()
                event = json.loads(line)
                body = event["object"]
                if event["type"] == "ERROR":
                    raise ApiError(body.get("code", 500), body.get("message", ""))
                version = body["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self.changed(body, event["type"] == "DELETED")
        return version
