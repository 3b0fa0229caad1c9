"""The ResourceQuotas, and the runs that claim room in them. A change wakes the runs whose turn it changes."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pydantic import ValidationError

from trainingrun.api.base import Obj
from trainingrun.api.quota import QuotaClaim
from trainingrun.controller.object_cache import AfterList, Key
from trainingrun.lifecycle.observed.quota import Quota, quota_from_json
from trainingrun.lifecycle.quota.turns import Claimant, Shortage, shortages


@dataclass
class _Namespace:
    # All by UID.
    quotas: dict[str, Quota] = field(default_factory=dict)
    stored: dict[str, Claimant] = field(default_factory=dict)
    being_stored: dict[str, Claimant] = field(default_factory=dict)
    shortages: dict[str, Shortage] = field(default_factory=dict)


@dataclass
class Quotas:
    wake: Callable[[Key], None]
    _namespaces: dict[str, _Namespace] = field(default_factory=dict)

    def of(self, namespace: str) -> tuple[list[Quota], Collection[Claimant]]:
        known = self._namespaces.get(namespace) or _Namespace()
        return list(known.quotas.values()), (known.stored | known.being_stored).values()

    def put(self, body: Obj, deleted: bool = False) -> None:
        namespace, uid = body["metadata"]["namespace"], body["metadata"]["uid"]
        self._set_quota(namespace, uid, None if deleted else quota_from_json(body))

    def _set_quota(self, namespace: str, uid: str, quota: Quota | None) -> None:
        known = self._namespaces.setdefault(namespace, _Namespace())
        before = known.quotas.pop(uid, None)
        if quota:
            known.quotas[uid] = quota
        if not (before and quota and (before.hard, before.scopes) == (quota.hard, quota.scopes)):
            for claimant in known.stored | known.being_stored:
                self.wake((namespace, claimant))
        self._take_turns(namespace)

    def before_list(self, scope: str | None) -> AfterList:
        known = [
            (ns, uid) for ns, each in self._namespaces.items() if scope in (None, ns) for uid in each.quotas
        ]

        def after_list(existing: set[str]) -> None:
            for namespace, uid in known:
                if uid not in existing:
                    self._set_quota(namespace, uid, None)

        return after_list

    def note_run(self, key: Key, body: Obj | None) -> None:
        namespace, uid = key
        claimant, known = body and _claimant(body), self._namespaces.get(namespace)
        if claimant == (known.stored.get(uid) if known else None):
            return
        stored = self._namespaces.setdefault(namespace, _Namespace()).stored
        stored.pop(uid, None)
        if claimant:
            stored[uid] = claimant
        self._take_turns(namespace)

    @contextmanager
    def storing(self, key: Key, name: str, claim: QuotaClaim | None) -> Iterator[None]:
        """Other workers must count a claim from the moment that it is decided, or two would take the same room."""
        if claim is None:
            yield
            return
        namespace, uid = key
        pending = self._namespaces.setdefault(namespace, _Namespace()).being_stored
        pending[uid] = Claimant(uid, name, claim)
        self._take_turns(namespace)
        try:
            yield
        finally:
            del pending[uid]
            self._take_turns(namespace)

    def _take_turns(self, namespace: str) -> None:
        known = self._namespaces[namespace]
        before, known.shortages = known.shortages, shortages(*self.of(namespace))
        for uid, _ in before.items() ^ known.shortages.items():
            self.wake((namespace, uid))
        if not (known.quotas or known.stored or known.being_stored):
            del self._namespaces[namespace]


def _claimant(body: Obj) -> Claimant | None:
    metadata, status = body["metadata"], body.get("status") or {}
    # The claim of a run that was handed over is on another cluster's quota.
    if "quota" not in status or "remote" in status or "deletionTimestamp" in metadata:
        return None
    try:
        return Claimant(metadata["uid"], metadata["name"], QuotaClaim.model_validate(status["quota"]))
    except ValidationError:
        return None
