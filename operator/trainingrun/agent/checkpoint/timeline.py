"""Replays all pods' changes in order of time, and finds the moments at which a save was finished. Pure.

Changes that overlap in time make one burst. Only between bursts is every pod's folder known and at rest, so
only there can a checkpoint be cut. In doubt none is cut, and the one before stays the newest.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trainingrun.agent.checkpoint import layouts, names
from trainingrun.agent.checkpoint.index import Index
from trainingrun.agent.checkpoint.merged import Item, MergedFolder
from trainingrun.agent.checkpoint.messages import Change, Exit, PodProgress, Write
from trainingrun.agent.checkpoint.saves import Saves, Shape, Written, remembered
from trainingrun.api.agent_plan import CheckpointPlan

_MARKER_FIX = "If it was whole, name the file that each save writes last in checkpoint.marker"
# How far apart two nodes' clocks may be without that being noticed and corrected.
_SKEW_SECONDS = 0.1


@dataclass(frozen=True)
class Cut:
    """The merged folder after a finished save."""

    # Cuts with the same number are states of one save, and the later replaces the earlier.
    save: int
    items: Mapping[str, Item]
    path: str | None
    shapes: Sequence[Shape]
    self_contained: bool
    # By replica, the latest change that it includes.
    changes: Mapping[str, int]


@dataclass
class _Burst:
    began: float
    ended: float
    changes: list[tuple[str, Change]] = field(default_factory=list)


class _Undecided(NamedTuple):
    """What has happened to a save since the last cut."""

    save: int
    # By replica.
    began: Mapping[str, float]
    ended: float


class _Core(NamedTuple):
    """What the latest proper save wrote. No cut that merely adds to it may lack any of that."""

    save: int = 0
    path: str | None = None
    files: frozenset[str] = frozenset()
    holds_weights: bool = False

    def is_succeeded_by(self, write: Written) -> bool:
        folder = names.parent(write.parsed.pattern)
        return bool(
            write.parsed.folder and self.path and names.within(folder, names.parse(self.path).pattern)
        )


class Timeline:
    def __init__(self, replicas: Sequence[str], restored: Index | None, plan: CheckpointPlan, settle: float):
        """An unfamiliar save counts as finished once the trainers have left it alone for `settle` seconds."""
        self.cut: Cut | None = None
        # Why the latest state is no checkpoint, where waiting alone will not mend that.
        self.obstacle: str | None = None
        self.applied = dict.fromkeys(replicas, 0)
        self.folder = MergedFolder(replicas, restored)
        self._plan, self._settle = plan, settle
        self._skew = _SKEW_SECONDS if len(replicas) > 1 else 0.0
        self._saves = Saves(_known_shapes(restored, replicas), marked=plan.marker is not None)
        self._queue: list[tuple[str, Change]] = []
        self._open: _Undecided | None = None
        # What was known when the latest save was last examined.
        self._examined: object = None
        self._touched: set[str] = set()
        self._unfinished: set[str] = set()
        self._shrinking: set[str] = set()
        self._core, self._repeats_at_cut = _Core(), 0
        # The path of the save before the latest.
        self._path_before: str | None = None
        # The Trainer and Lightning keep all of their state in their own checkpoints.
        self._self_contained = bool(restored and restored.self_contained and not plan.marker)
        if restored and restored.path is not None:
            saved = [name for name in restored.files if names.within(name, restored.path)]
            self._core = _Core(0, restored.path, frozenset(saved), _holds_weights(saved))

    @property
    def undecided(self) -> bool:
        return bool(self._queue or self._open)

    @property
    def passes_over_saves(self) -> bool:
        """Whether the script has begun two more saves without a cut, so that a whole one was not taken."""
        return self._saves.repeats - self._repeats_at_cut > 1

    @property
    def awaited(self) -> float | None:
        """It would help to know every pod's folder beyond this time."""
        if self._queue:
            return _bursts(self._queue, self._skew)[0].ended + self._skew
        return self._open.ended + self._settle if self._open and not self.obstacle else None

    def add(self, replica: str, change: Change) -> None:
        self._queue.append((replica, change))

    def advance(self, pods: Mapping[str, PodProgress]) -> None:
        known = min(map(_known_until, pods.values())) - self._skew
        bursts = _bursts(self._queue, self._skew)
        while True:
            if self._open:
                self._judge(self._open, bursts[0].began if bursts else math.inf, pods)
            if not bursts or bursts[0].ended >= known:
                break
            self._apply(bursts.pop(0))
        self._queue = [each for burst in bursts for each in burst.changes]

    def _apply(self, burst: _Burst) -> None:
        steps: list[tuple[float, str, Write | str]] = []
        for replica, change in burst.changes:
            self.applied[replica] = change.number
            steps += [(closed, replica, write) for write in change.writes for closed in write.closed]
            steps += [(change.ended, replica, name) for name in change.deleted]
            if not (self._self_contained or self._plan.marker) and any(
                map(_is_self_contained, change.writes)
            ):
                self._self_contained = True
                self._saves.keep_only(lambda each: layouts.is_in_hugging_face_folder(each.name))
        # A file that came and went within a change left no trace, so a save that ends inside a burst may look short.
        first, relevant = True, False
        for time, replica, step in sorted(steps, key=lambda step: (step[0], isinstance(step[2], str))):
            if isinstance(step, str):
                self._delete(replica, step, time)
                relevant = True
            elif self._write(replica, step, time, learn=first or bool(not self._saves.shapes)):
                first, relevant = False, True
        if relevant or (self._open is None and self._core.path is None):
            earlier = self._open.began if self._open and self._open.save == self._saves.number else {}
            began = {replica: change.began for replica, change in reversed(burst.changes)} | dict(earlier)
            self._open, self.obstacle = _Undecided(self._saves.number, began, burst.ended), None

    def _write(self, replica: str, write: Write, closed: float, learn: bool) -> bool:
        """Returns whether it is part of a save."""
        optional = write.log or (self._self_contained and not _is_part_of_own_checkpoint(write))
        if not optional:
            written = Written(
                replica, write.name, write.size, min(write.opened, closed), closed, names.parse(write.name)
            )
            written.replaces = self.folder.get(write.name) is not None
            written.marker = layouts.is_marker(write.name, self._plan.marker)
            written.torn = write.torn and closed == write.closed[-1]
            self._saves.add(written, learn)
        if not (write.torn and (optional or names.is_temporary(write.name))):
            item = Item(replica, write, link=write.link, optional=optional)
            self.folder.put(write.name, item, self._saves.has)
            self._touched.add(names.parent(write.name))
        return not optional

    def _delete(self, replica: str, name: str, time: float) -> None:
        self._saves.delete(replica, name, time)
        self.folder.delete(replica, name)
        self._touched.add(names.parent(name))
        if folder := names.parse(name).folder:
            self._shrinking.add(folder)

    def _judge(self, latest: _Undecided, next_began: float, pods: Mapping[str, PodProgress]) -> None:
        finished = next_began == math.inf and all(pod.exit == Exit.FINISHED for pod in pods.values())
        known = (dict(self.applied), next_began, [(pod.exit, pod.stopped_at) for pod in pods.values()])
        # Examining reads every file's name, and time alone removes no obstacle.
        if self.obstacle and known == self._examined:
            return
        saved, self._examined = self._saves.present(), known
        self.obstacle, proven = self._examine(saved, finished, pods)
        if self.obstacle:
            return
        folders = {names.parent(each.name) for each in saved}
        self.folder.drop_abandoned(folders)
        self._shrinking = set(filter(self.folder.holds_anything_in, self._shrinking))
        sure = bool(saved) and (proven or self._saves.familiar()) and not self._shrinking
        if not sure and not _left_alone(latest, next_began, pods, self._settle):
            return
        core = self._next_core(saved)
        if gone := next((name for name in core.files if self.folder.get(name) is None), None):
            self.obstacle = f"{gone} was deleted, and nothing has replaced it"
            return
        self._open, self._shrinking, self._repeats_at_cut = None, set(), self._saves.repeats
        self._core = core._replace(
            files=core.files | {each.name for each in saved if core.save == self._saves.number}
        )
        if items := self._whole_items():
            shapes = remembered(self._saves.shapes, self._saves.shape())
            self.cut = Cut(core.save, items, core.path, shapes, self._self_contained, dict(self.applied))

    def _examine(
        self, saved: Sequence[Written], finished: bool, pods: Mapping[str, PodProgress]
    ) -> tuple[str | None, bool]:
        """What keeps the latest save from being complete, and whether its layout proves that it is."""
        if torn := next((each.name for each in saved if each.torn), None):
            return f"{torn} was cut short", False
        if gone := self._saves.dismantled():
            return f"{gone} was deleted, and nothing has replaced it", False
        if not saved:
            return None, False
        proven = True
        for folder, inside in layouts.by_folder(each.name for each in saved).items():
            items = {name: item for name in inside if (item := self.folder.inside(folder).get(name))}
            if verdict := self._layout(folder, items):
                if verdict.lacks:
                    return f"{folder or 'the folder'} lacks {verdict.lacks}", False
                proven &= verdict.proven
            elif all(item.write and item.write.lightning for item in items.values()) and self._self_contained:
                return None, True
            elif self._may_be_a_first_half(folder, inside, pods):
                return f"{folder} holds only a model, as when the Trainer begins a save. {_MARKER_FIX}", False
            else:
                proven &= self._self_contained
        if self._plan.marker:
            if not any(each.marker for each in saved):
                return (
                    f"no file is called {self._plan.marker}. Correct checkpoint.marker, or remove it",
                    False,
                )
            if len(pods) == 1:
                return None, True
        if not finished and (key := self._saves.lacks()):
            replica, _, pattern = key.partition(":")
            return (
                f"{replica} has not written {pattern}, which came with these files before. {_MARKER_FIX}",
                False,
            )
        return None, proven

    def _may_be_a_first_half(
        self, folder: str, inside: Sequence[str], pods: Mapping[str, PodProgress]
    ) -> bool:
        ended = any(pod.exit in (Exit.FINISHED, Exit.FAILED) for pod in pods.values())
        unknown = not (self._plan.marker or ended or self._saves.familiar())
        return unknown and layouts.may_become_hugging_face(folder, inside)

    def _layout(self, folder: str, items: Mapping[str, Item]) -> layouts.Completeness | None:
        files = {
            name: layouts.SavedFile(item.replica, item.write.shards if item.write else ())
            for name, item in items.items()
        }
        return layouts.judge(folder, files, len(self.applied), self._plan.processes)

    def _next_core(self, saved: Sequence[Written]) -> _Core:
        core = self._core
        if core.save != self._saves.number:
            self._path_before = core.path
        items = {
            each.name: item for each in saved if (item := self.folder.get(each.name)) and item.link is None
        }
        lightning = [name for name, item in items.items() if item.write and item.write.lightning]
        path = (
            lightning[-1]
            if lightning and self._self_contained
            else layouts.resume_path(items, self._path_before)
        )
        if core.save == self._saves.number:
            return core._replace(path=path, holds_weights=_holds_weights(items))
        # A note of progress, or some samples, only add to the last checkpoint.
        notes = all(names.is_for_people(each.name) and not each.marker for each in saved)
        if path is None or (notes and core.holds_weights and not any(map(core.is_succeeded_by, saved))):
            return core
        return _Core(self._saves.number, path, frozenset(), _holds_weights(items))

    def _whole_items(self) -> dict[str, Item]:
        """Without what an earlier save left half done, or a deletion left half gone."""
        for folder in self._touched:
            verdict = self._layout(folder, self.folder.inside(folder))
            (self._unfinished.add if folder and verdict and verdict.lacks else self._unfinished.discard)(
                folder
            )
        self._touched = set()
        return {
            name: item
            for name, item in self.folder.items()
            if not (item.write and item.write.torn)
            and not any(names.within(name, each) for each in self._unfinished)
        }


def shifted(change: Change, seconds: float) -> Change:
    writes = [
        write._replace(opened=write.opened + seconds, closed=[each + seconds for each in write.closed])
        for write in change.writes
    ]
    return change._replace(began=change.began + seconds, ended=change.ended + seconds, writes=writes)


def _known_shapes(restored: Index | None, replicas: Sequence[str]) -> Sequence[Shape]:
    """Other pods would wait for shards that never come, or take some for all. A lone saver stays one."""
    if restored is None:
        return ()
    writers = {key.partition(":")[0] for shape in restored.shapes for key in shape}
    same_pods = restored.pods in (None, len(replicas)) and writers <= set(replicas)
    return restored.shapes if same_pods or (restored.pods != 1 and writers == {replicas[0]}) else ()


def _holds_weights(paths: Iterable[str]) -> bool:
    return not all(names.is_for_people(path) or names.is_log(path) for path in paths)


def _is_self_contained(write: Write) -> bool:
    return write.lightning or layouts.is_hugging_face(names.parent(write.name), [names.base(write.name)])


def _is_part_of_own_checkpoint(write: Write) -> bool:
    return write.lightning or write.link is not None or layouts.is_in_hugging_face_folder(write.name)


def _known_until(pod: PodProgress) -> float:
    """A folder stays as its trainer left it. But a killed trainer may have been about to write its part."""
    return pod.known_until if pod.exit in (None, Exit.KILLED) else math.inf


def _bursts(changes: Sequence[tuple[str, Change]], skew: float) -> list[_Burst]:
    bursts: list[_Burst] = []
    for replica, change in sorted(changes, key=lambda each: each[1].began):
        if not bursts or change.began > bursts[-1].ended + skew:
            bursts.append(_Burst(change.began, change.ended))
        bursts[-1].ended = max(bursts[-1].ended, change.ended)
        bursts[-1].changes.append((replica, change))
    return bursts


def _left_alone(
    latest: _Undecided, next_began: float, pods: Mapping[str, PodProgress], settle: float
) -> bool:
    """Whether every trainer could have written more after the latest change, and did not."""
    due = latest.ended + settle
    stops = [(pods[replica].stopped_at, began) for replica, began in latest.began.items()]
    by_handler = all(stop is not None and began > stop for stop, began in stops)
    first_exit = min((pod.known_until for pod in pods.values() if pod.exit == Exit.FAILED), default=math.inf)

    def had_its_chance(pod: PodProgress) -> bool:
        # One that was stopped because a peer failed had as long as that peer.
        cut_short = pod.stopped_at is not None and pod.stopped_at < min(due, first_exit) and not by_handler
        return _known_until(pod) >= due and not cut_short

    return next_began >= due and all(map(had_its_chance, pods.values()))
