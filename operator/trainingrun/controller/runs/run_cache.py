"""The cached TrainingRuns, with an index of which run owns or waits for which."""

from collections.abc import Callable

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.controller.object_cache import Key, ObjectCache

_METADATA = (
    "namespace",
    "name",
    "uid",
    "generation",
    "resourceVersion",
    "creationTimestamp",
    "deletionTimestamp",
    "finalizers",
)
_ANNOTATIONS = (
    names.ANNOTATION_RECEIPT,
    names.ANNOTATION_APPLIED,
    names.ANNOTATION_MLFLOW_PARENT,
    names.ANNOTATION_STOPPED,
)
_LABELS = (names.LABEL_PARENT, names.LABEL_PARENT_UID)


class RunCache(ObjectCache):
    def __init__(self, wake: Callable[[Key], None]) -> None:
        super().__init__(wake)
        self._parents: dict[Key, Key] = {}
        self._child_runs: dict[Key, dict[str, Key]] = {}
        # By a run's namespace and name: the runs to wake at its next change.
        self._subscribers: dict[tuple[str, str], set[Key]] = {}
        # Told of every change, with the whole run; with None if it is gone.
        self.listeners: list[Callable[[Key, Obj | None], None]] = []

    def child_runs(self, parent: Key) -> dict[str, Key]:
        """The runs that this one owns, by name."""
        return dict(self._child_runs.get(parent, {}))

    def subscribe(self, subscriber: Key, name: str) -> Obj | None:
        """Another run of the namespace. Its next change, or its creation, wakes the subscriber."""
        self._subscribers.setdefault((subscriber[0], name), set()).add(subscriber)
        key = self._by_name.get((subscriber[0], name))
        return self.get(key) if key else None

    def _trim(self, body: Obj) -> Obj:
        metadata = body["metadata"]
        kept = {name: metadata[name] for name in _METADATA if name in metadata}
        for part, wanted in (("annotations", _ANNOTATIONS), ("labels", _LABELS)):
            kept[part] = {name: text for name, text in (metadata.get(part) or {}).items() if name in wanted}
        return {"metadata": kept, "spec": body.get("spec"), "status": body.get("status")}

    def _on_change(self, key: Key, name: str, body: Obj | None) -> None:
        if former := self._parents.pop(key, None):
            del self._child_runs[former][name]
            if not self._child_runs[former]:
                del self._child_runs[former]
            self.wake(former)
        if body and (parent := _parent(body)):
            self._parents[key] = parent
            self._child_runs.setdefault(parent, {})[name] = key
            self.wake(parent)
        for subscriber in self._subscribers.pop((key[0], name), ()):
            self.wake(subscriber)
        for listener in self.listeners:
            listener(key, body)


def _parent(body: Obj) -> Key | None:
    for owner in body["metadata"].get("ownerReferences") or ():
        if owner["kind"] == names.KIND and owner.get("controller"):
            return body["metadata"]["namespace"], owner["uid"]
    return None
