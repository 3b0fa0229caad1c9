"""Pods that write real folders under real inotify, on a clock that the test moves, with a store in memory.

A script is a generator for each rank. It yields the seconds that pass before its next action, or BARRIER.
"""

import itertools
import math
import os
from collections.abc import Callable, Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainingrun.agent.checkpoint.catalog import Catalog
from trainingrun.agent.checkpoint.follower import WorkerLink
from trainingrun.agent.checkpoint.leader import Leader
from trainingrun.agent.checkpoint.member import Member
from trainingrun.agent.checkpoint.restore import restore
from trainingrun.agent.file_watcher import Watcher
from trainingrun.agent.sync import SETTLE_SECONDS
from trainingrun.agent.trainer import Ending
from trainingrun.api.agent_plan import AgentPlan, CheckpointPlan
from trainingrun.storage.errors import ObjectNotFound
from trainingrun.storage.store import Stored, check_size

BARRIER = None
Script = Callable[[Path, int], Generator[float | None, None, None]]


class MemoryStore:
    def __init__(self) -> None:
        self.objects: dict[str, tuple[bytes, str]] = {}
        self.uploads: list[bytes] = []
        self.during_upload: Callable[[], None] = lambda: None
        self.after_change: Callable[[str], None] = lambda key: None
        self._etags = itertools.count()

    def uri(self, key):
        return f"s3://memory/{key}"

    def write(self, key, content):
        self.objects[key] = content, str(next(self._etags))
        self.after_change(key)

    def put(self, key, size, chunks):
        self.during_upload()
        self.uploads.append(content := b"".join(chunks()))
        self.write(key, content)

    def read(self, key):
        if key not in self.objects:
            raise ObjectNotFound(f"{self.uri(key)} does not exist.")
        return self.objects[key][0]

    def get(self, source, span=None):
        check_size(self.uri(source.key), len(content := self.read(source.key)), source.size)
        yield content[span[0] : sum(span)] if span else content

    def find(self, key):
        return Stored(key, len(self.objects[key][0]), self.objects[key][1]) if key in self.objects else None

    def list(self, prefix, limit, *, shallow=False):
        keys = sorted(key for key in self.objects if key.startswith(prefix))
        return [self.find(key) for key in keys if not shallow or "/" not in key.removeprefix(prefix)]

    def delete(self, key):
        self.objects.pop(key, None)
        self.after_change(key)


class SimulatedPod:
    supervised = True

    def __init__(
        self, gang: "Gang", rank: int, plan: AgentPlan, root: Path, script: Script, skew: float
    ) -> None:
        self.gang, self.folder = gang, root / "checkpoint"
        self.folder.mkdir(parents=True)
        self.clock = lambda: gang.clock() + skew
        self.ledger = restore(gang.catalog, self.folder, plan.checkpoint.restore)
        self.watcher = Watcher(self.folder, self.clock)
        self.member = Member(
            self.folder,
            root / "copies",
            self.watcher,
            self,
            self.ledger,
            plan.attempt,
            SETTLE_SECONDS,
            self.clock,
        )
        follows = rank and WorkerLink(gang.catalog, self.member, plan.peers[rank - 1])
        self.role = follows or Leader(gang.catalog, self.member, plan)
        self.script = script(self.folder, rank)
        self.due = gang.now
        self.ending: Ending | None = None
        self.lost = self.uploading = False
        self._told_at: float | None = None

    def has_ended(self) -> bool:
        return self.ending is not None

    def stopped_at(self) -> float | None:
        return self.ending.stopped_at if self.ending else self._told_at

    def tell_to_stop(self) -> None:
        """Its script goes on."""
        self._told_at = self.clock()

    def ask_to_open_files(self) -> None:
        raise AssertionError("every file is readable")

    def end(self, code: int | None, stopped: bool = False) -> None:
        """The process dies where it is, which closes its files."""
        if self.ending is None:
            self.watcher.catch_up()
            stopped_at = self.clock() if stopped else None
            self.script.close()
            self.watcher.catch_up()
            self.ending, self.due = Ending(True, code, self.clock(), stopped_at), math.inf
            self.member.finish(self.ending)


class Gang:
    LOOK_SECONDS = 0.1

    def __init__(self, root: Path, store: MemoryStore | None = None) -> None:
        self.root, self.store = root, store or MemoryStore()
        self.catalog = Catalog(self.store, "run/")
        self.now, self.attempt, self.pods = 1000.0, 0, []
        self.after_action: Callable[[int], None] = lambda rank: None
        self.upload_seconds = 0.0
        self.store.during_upload = lambda: self.run(self.upload_seconds)
        self._timers: list[tuple[float, Callable[[], None]]] = []

    def clock(self) -> float:
        self.now += 1e-7
        return self.now

    def start(
        self, script: Script, pods: int = 1, skew: float = 0.0, talk_every: int = 3, **checkpoint: Any
    ) -> None:
        """Begins an attempt. The workers' clocks are off by `skew`."""
        self.close()
        self.attempt += 1
        peers = [f"worker-{index}" for index in range(pods - 1)]
        plan = replace(
            AgentPlan(self.attempt, leader="master-0", peers=peers), checkpoint=CheckpointPlan(**checkpoint)
        )
        home = self.root / str(self.attempt)
        self.pods = [SimulatedPod(self, n, plan, home / str(n), script, skew * bool(n)) for n in range(pods)]
        self._ticks, self._talk_every, self._next_look, self._timers = 0, talk_every, self.now, []
        self._waiting: set[SimulatedPod] = set()

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.append((self.now + seconds, action))

    def run(self, seconds: float) -> None:
        """Called again from within an upload, during which everything else goes on."""
        until = self.now + seconds
        while True:
            pod = min(self.pods, key=lambda pod: pod.due)
            timer = min(self._timers, key=lambda timer: timer[0], default=(math.inf, None))
            if (due := min(pod.due, timer[0], self._next_look)) >= until:
                break
            self.now = max(self.now, due)
            if due == timer[0]:
                self._timers.remove(timer)
                timer[1]()
            elif due == pod.due:
                self._act(pod)
            else:
                self._look()
        self.now = max(self.now, until)

    def wind_down(self) -> None:
        """Until every sidecar that is left has ended."""
        deadline = self.now + 300
        while not all(pod.role.done or pod.lost for pod in self.pods):
            assert self.now < deadline, "a sidecar outlasts the grace period"
            self.run(0.5)

    def stop(self) -> None:
        for pod in self.pods:
            pod.end(143, stopped=True)

    def lose(self, pod: SimulatedPod) -> None:
        pod.lost, pod.due = True, math.inf

    def close(self) -> None:
        for pod in self.pods:
            pod.script.close()
            pod.watcher.close()

    def restored(self, wanted: str | None = None):
        """What a next attempt would find: the ledger, and the folder's files and links."""
        folder = self.root / f"restored-{self.clock()}"
        folder.mkdir()
        return restore(self.catalog, folder, wanted), snapshot(folder)

    def _act(self, pod: SimulatedPod) -> None:
        pause = next(pod.script, "over")
        pod.watcher.catch_up()
        self.after_action(self.pods.index(pod))
        if pause == "over":
            pod.end(0)
        elif pause is BARRIER:
            pod.due = math.inf
            self._waiting.add(pod)
            if len(self._waiting) == len(self.pods):
                for each in self._waiting:
                    each.due = math.inf if each.ending or each.lost else self.now
                self._waiting = set()
        else:
            pod.due = self.now + pause

    def _look(self) -> None:
        self._next_look, self._ticks = self.now + self.LOOK_SECONDS, self._ticks + 1
        ticks = self._ticks
        for rank, pod in enumerate(self.pods):
            if pod.lost or pod.role.done:
                continue
            pod.member.record()
            if pod.uploading == "unasked":
                continue
            if (ticks + rank) % self._talk_every == 0:
                # A pod that has finished uploads from within its step.
                before, pod.uploading = pod.uploading, "unasked"
                pod.role.step()
                pod.uploading = before
            if pod.member.has_request and not pod.uploading:
                pod.uploading = True
                pod.member.serve(self.catalog)
                pod.uploading = False


def snapshot(folder: Path) -> dict[str, bytes | str]:
    """Each file's content, and each link's target."""
    found = {}
    for entry in os.scandir(folder):
        if entry.is_symlink():
            found[entry.name] = os.readlink(entry)
        elif entry.is_dir():
            found |= {f"{entry.name}/{name}": each for name, each in snapshot(entry).items()}
        else:
            with open(entry, "rb") as file:
                found[entry.name] = file.read()
    return found


def write(path: Path, content: bytes | str, seconds: float = 0.01, rename: bool = False):
    """In two halves, with the file open in between."""
    content = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.tmp") if rename else path
    with draft.open("wb", buffering=0) as file:
        file.write(content[: len(content) // 2])
        yield seconds
        file.write(content[len(content) // 2 :])
    draft.replace(path) if rename else None
    yield 0.0


def link(path: Path, target: str):
    draft = path.with_name(f"{path.name}.tmp")
    draft.symlink_to(target)
    draft.replace(path)
    yield 0.0
