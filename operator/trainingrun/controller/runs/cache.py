"""Everything that the TrainingRun controller has seen: runs, their jobs and pods, Events and defaults.

Watches, live reads and the answers to our own writes all land here, so an older version never replaces a
newer one. Each change wakes the run that it concerns.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from trainingrun.api import names
from trainingrun.api.base import Obj
from trainingrun.api.defaults import check_defaults
from trainingrun.api.errors import FieldError, InvalidSpec
from trainingrun.controller.clock import Clock, system_clock
from trainingrun.controller.object_cache import AfterList, Key, ObjectCache, resource_version
from trainingrun.controller.runs.run_cache import RunCache
from trainingrun.expand.attempt import run_label
from trainingrun.lifecycle.diagnosis.pending import NAMESAKE_REFUSAL, REFUSALS, SET_UP_FAILURES
from trainingrun.lifecycle.observed.job import Job, job_from_json
from trainingrun.lifecycle.observed.pod import Pod, moment, pod_from_json, remember
from trainingrun.lifecycle.observed.run import Run
from trainingrun.lifecycle.observed.state import WarningEvent
from trainingrun.manifest import load

OUR_NAMES = re.compile(r"-[0-9a-f]{8}-\d+(-|$)")
_WARNINGS_EACH = 8


@dataclass(slots=True)
class _Child:
    key: Key
    kind: str
    version: int
    # None for a job that is gone, so that a late event cannot bring it back.
    value: Pod | Job | None
    # Labels can be copied; only the owner's UID makes a job the run's own.
    owned: bool
    # Its run's name, as its label has it.
    run: str


@dataclass
class Cache:
    wake: Callable[[Key], None]
    operator_defaults: Obj
    clock: Clock = system_clock
    # The job kinds that the cluster serves.
    kinds: frozenset[str] = frozenset()
    runs: RunCache = field(init=False)
    # The objects of other kinds that depend on the defaults and the job kinds, as runs do.
    also_wakes: list[ObjectCache] = field(default_factory=list)
    _children: dict[str, _Child] = field(default_factory=dict)
    _children_of: dict[Key, list[str]] = field(default_factory=lambda: defaultdict(list))
    # By the subject's UID, or its namespace and name if it is not watched; then by the Event's.
    _warnings: dict[str, dict[str, WarningEvent]] = field(default_factory=dict)
    # By namespace: the ConfigMap's UID, and what it says.
    _defaults: dict[str, tuple[str, Obj | InvalidSpec]] = field(default_factory=dict)
    # By a former UID: the run that was restored from a backup under a new one.
    _successors: dict[Key, Key] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.runs = RunCache(self.wake)

    def run(self, body: Obj) -> Run:
        return Run.from_json(body, self.defaults(body["metadata"]["namespace"]))

    def neighbour(self, asker: Key, name: str) -> Run | None:
        """Another run of the namespace. Its next change wakes the asker."""
        body = self.runs.subscribe(asker, name)
        return self.run(body) if body else None

    def put_child(self, body: Obj, deleted: bool = False, quietly: bool = False) -> None:
        metadata, kind = body["metadata"], body["kind"]
        uid, key = (
            metadata["uid"],
            (metadata["namespace"], (metadata.get("labels") or {}).get(names.LABEL_UID, "")),
        )
        known = self._children.get(uid)
        if known and (known.value is None or known.version >= resource_version(body)):
            return self._mark_gone(uid) if deleted else None
        value: Pod | Job | None
        owned = kind == "Pod" or any(each["uid"] == key[1] for each in metadata.get("ownerReferences") or ())
        if kind == "Pod":
            before = known.value if known and isinstance(known.value, Pod) else None
            value = remember(before, replace(pod_from_json(body), gone=deleted), self.clock())
        else:
            value = None if deleted else job_from_json(body)
        run = sys.intern((metadata.get("labels") or {}).get(names.LABEL_RUN, ""))
        if known is None:
            self._children_of[key].append(uid)
        self._children[uid] = _Child(
            known.key if known else key, kind, resource_version(body), value, owned, run
        )
        if not quietly and (known is None or (known.value, known.owned) != (value, owned)):
            self.wake(self._children[uid].key)
        return None

    def _mark_gone(self, uid: str) -> None:
        child = self._children.get(uid)
        if child is None or child.value is None or (isinstance(child.value, Pod) and child.value.gone):
            return
        pod = child.value if isinstance(child.value, Pod) else None
        child.value = pod and remember(pod, replace(pod, gone=True), self.clock())
        self.wake(child.key)

    def before_list(self, kind: str, namespace: str | None, key: Key | None = None) -> AfterList:
        """Only what was known before a list began can be proved gone by it."""
        uids: Iterable[str] = self._children_of.get(key, ()) if key else self._children
        before = [
            u
            for u in uids
            if self._children[u].kind == kind and namespace in (None, self._children[u].key[0])
        ]

        def after_list(existing: set[str]) -> None:
            for uid in before:
                if uid not in existing:
                    self._mark_gone(uid)

        return after_list

    def children(self, key: Key) -> tuple[list[Job], list[Pod], list[WarningEvent]]:
        known = (self._children[uid] for uid in self._children_of.get(key, ()))
        values = [
            each.value for each in known if each.owned and each.value and each.value.role != names.PLACEHOLDER
        ]
        jobs = [value for value in values if isinstance(value, Job)]
        events = [
            replace(event, subject_uid=job.uid)
            for job in jobs
            for event in self._warnings.get(f"{key[0]}/{job.name}", {}).values()
        ]
        for subject in (*values, *self.inner_jobs(key, jobs)):
            events += self._warnings.get(subject.uid, {}).values()
        return jobs, [value for value in values if isinstance(value, Pod)], events

    def probes(self, key: Key) -> list[Job | Pod]:
        known = (self._children[uid] for uid in self._children_of.get(key, ()))
        return [
            each.value for each in known if each.owned and each.value and each.value.role == names.PLACEHOLDER
        ]

    def jobs_of_any_owner(self, key: Key) -> list[Job]:
        values = (self._children[uid].value for uid in self._children_of.get(key, ()))
        return [value for value in values if isinstance(value, Job)]

    def inner_jobs(self, key: Key, jobs: Sequence[Job]) -> list[Job]:
        """Those that an engine made for the run's own `jobs`, and named after them."""
        prefixes = tuple(f"{job.name}-" for job in jobs if job.engine.quirks.makes_jobs)
        return (
            [job for job in self.jobs_of_any_owner(key) if job.name.startswith(prefixes) and not job.role]
            if prefixes
            else []
        )

    def wake_owner(self, uid: str) -> None:
        if child := self._children.get(uid):
            self.wake(child.key)

    def run_label(self, uid: str) -> str | None:
        """The name of a job's run."""
        return self._children[uid].run if uid in self._children else None

    def labelled(self, asker: Key, former_uid: str) -> list[Job | Pod]:
        """The jobs and pods with one of the asker's former UIDs in their labels.

        They must have its name too, which proves that their run is gone, whatever a receipt claims.
        """
        former, name = (asker[0], former_uid), run_label(self.runs.name(asker))
        self._successors[former] = asker
        known = (self._children[uid] for uid in self._children_of.get(former, ()))
        return [each.value for each in known if each.value and each.run == name]

    def successor(self, key: Key) -> Key:
        """The run that was restored in this one's place, or else the run itself."""
        return key if key in self.runs else self._successors.get(key, key)

    def forget_former_uids(self, key: Key) -> None:
        for former in [former for former, successor in self._successors.items() if successor == key]:
            del self._successors[former]

    def forget_deleted(self, key: Key, live_attempt: int | None) -> None:
        """Drop what is gone, except the pods that the live attempt may yet be judged by."""
        for uid in list(self._children_of.get(key, ())):
            value = self._children[uid].value
            judged = value and value.attempt == live_attempt and value.role != names.PLACEHOLDER
            if value is None or (isinstance(value, Pod) and value.gone and not judged):
                del self._children[uid]
                self._warnings.pop(uid, None)
                self._children_of[key].remove(uid)
        if not self._children_of.get(key, True):
            del self._children_of[key]

    def put_event(self, body: Obj, deleted: bool = False) -> None:
        subject, metadata = body.get("involvedObject") or {}, body["metadata"]
        if body.get("reason") not in (*REFUSALS, *SET_UP_FAILURES) or not OUR_NAMES.search(
            subject.get("name", "")
        ):
            return
        uid = subject.get("uid", "")
        child = self._children.get(uid)
        if body["reason"] == NAMESAKE_REFUSAL:
            uid, child = f"{subject['namespace']}/{subject['name']}", self._named(subject)
        if deleted:
            # Events expire after an hour, while what they report may last.
            if child is None:
                self._warnings.pop(uid, None)
            return
        latest = body.get("lastTimestamp") or (body.get("series") or {}).get("lastObservedTime")
        time = moment(latest) or datetime.fromisoformat(metadata["creationTimestamp"])
        known = self._warnings.setdefault(uid, {})
        known[metadata["uid"]] = WarningEvent(uid, body["reason"], body.get("message", "")[:2000], time)
        if len(known) > _WARNINGS_EACH:
            del known[min(known, key=lambda event: known[event].time)]
        if child:
            self.wake(child.key)

    def _named(self, subject: Obj) -> _Child | None:
        place = subject["namespace"], subject["name"]
        return next(
            (c for c in self._children.values() if c.value and (c.key[0], c.value.name) == place), None
        )

    def put_defaults(self, body: Obj, deleted: bool = False) -> None:
        namespace, source = body["metadata"]["namespace"], f"ConfigMap {names.DEFAULTS_CONFIG_MAP}: spec"
        layer: Obj | InvalidSpec
        try:
            layer = check_defaults(load.setting((body.get("data") or {}).get("spec", "")), source)
        except InvalidSpec as invalid:
            layer = invalid
        except ValueError as error:
            layer = InvalidSpec([FieldError((source,), str(error))])
        if deleted:
            self._defaults.pop(namespace, None)
        else:
            self._defaults[namespace] = body["metadata"]["uid"], layer
        self._wake_all(namespace)

    def before_defaults_list(self, namespace: str | None) -> AfterList:
        def after_list(existing: set[str]) -> None:
            for name, (uid, _) in list(self._defaults.items()):
                if namespace in (None, name) and uid not in existing:
                    del self._defaults[name]
                    self._wake_all(name)

        return after_list

    def defaults(self, namespace: str) -> Sequence[Obj] | InvalidSpec:
        _, layer = self._defaults.get(namespace, ("", {}))
        return layer if isinstance(layer, InvalidSpec) else (self.operator_defaults, layer)

    def namespaces_with_defaults(self) -> list[str]:
        return list(self._defaults)

    def set_served(self, kind: str, served: bool) -> None:
        if served != (kind in self.kinds):
            self.kinds ^= {kind}
            self._wake_all(None)

    def _wake_all(self, namespace: str | None) -> None:
        for objects in (self.runs, *self.also_wakes):
            for key in objects:
                if namespace in (None, key[0]):
                    objects.wake(key)
