"""One pod's part: it keeps a journal of its folder for the leader, and carries out the leader's requests."""

import secrets
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from trainingrun.agent.checkpoint import names
from trainingrun.agent.checkpoint.catalog import Catalog
from trainingrun.agent.checkpoint.messages import Change, Exit, Journal, Orders, PodProgress
from trainingrun.agent.checkpoint.recorder import FolderRecorder, Recorded
from trainingrun.agent.checkpoint.restore import Ledger
from trainingrun.agent.checkpoint.torn import TornWrites
from trainingrun.agent.checkpoint.uploader import Uploader
from trainingrun.agent.file_watcher import Watcher
from trainingrun.agent.trainer import Ending

# While the leader does not read them, no more changes are recorded. The next one then covers all that happened.
_MAX_UNREAD = 100


class TrainerState(Protocol):
    supervised: bool

    def has_ended(self) -> bool: ...
    def stopped_at(self) -> float | None: ...
    def ask_to_open_files(self) -> None: ...
    def kill(self) -> None: ...


class Member:
    """`record` and `finish`, `serve`, and the rest may each be called from a thread of their own."""

    def __init__(
        self,
        root: Path,
        copies: Path,
        watcher: Watcher,
        trainer: TrainerState,
        ledger: Ledger,
        attempt: int,
        settle: float,
        clock: Callable[[], float],
    ) -> None:
        self.ledger, self.attempt, self.settle, self.clock = ledger, attempt, settle, clock
        self._root, self._copies, self._watcher, self._trainer = root, copies, watcher, trainer
        self._recording, self._serving, self._lock = threading.RLock(), threading.Lock(), threading.Lock()
        self.supervised = trainer.supervised
        self._ending: Ending | None = None
        self.id, self._since = secrets.token_hex(8), clock()
        self._begin()

    def start_over(self) -> None:
        """For a leader that has lost what it had read."""
        with self._serving, self._recording:
            if self._orders.read:
                self._begin()
                if self._ending:
                    self.finish(self._ending)

    def _begin(self) -> None:
        restored = self.ledger.index.files if self.ledger.index else {}
        self._recorder = FolderRecorder(
            self._root, self._watcher, self.ledger.versions, self.clock, self._since
        )
        self._torn = TornWrites({name: entry.size for name, entry in restored.items()}, self.settle)
        self.uploader = Uploader(self._root, self._copies, self._watcher, self.attempt, restored.values())
        # Changes that the trainer has yet to outlive, and until when.
        self._young: deque[tuple[Recorded, float]] = deque()
        self._unread: list[Change] = []
        self._progress = PodProgress(self._recorder.known_until)
        self._orders, self._served = Orders(), Orders()

    @property
    def unreadable(self) -> set[str]:
        return self._recorder.unreadable

    @property
    def has_request(self) -> bool:
        return self._orders.request != self._served.request and bool(self._orders.request)

    @property
    def is_stopping(self) -> bool:
        return self._progress.stopped_at is not None and not self._progress.exit

    def kill_trainer(self) -> None:
        self._trainer.kill()

    def record(self) -> None:
        with self._recording:
            if self._ending or self._trainer.has_ended():
                return
            if len(self._unread) < _MAX_UNREAD:
                self._take(self._recorder.record())
            if self.unreadable:
                self._trainer.ask_to_open_files()
            now, stopped_at = self.clock(), self._trainer.stopped_at()
            while self._young and self._outlived(now) and not self._trainer.has_ended():
                self._release(stopped_at, None)
            known = self._young[0][0].change.began if self._young else self._recorder.known_until
            self._progress = PodProgress(known, stopped_at)

    def finish(self, ending: Ending) -> None:
        with self._recording:
            self._ending = ending
            self._take(self._recorder.record(final=True))
            while self._young:
                self._release(ending.stopped_at, ending)
            self._progress = PodProgress(ending.ended_at, ending.stopped_at, _exit(ending))

    def journal(self) -> Journal:
        # Read first, so that it never claims more than the changes show.
        progress, served = self._progress, self._served
        with self._lock:
            changes = list(self._unread)
        delivered = (*served.required, *served.optional) if served.request == self._orders.request else ()
        restored = self.ledger.index.number if self.ledger.index else None
        stored = self.uploader.stored(delivered)
        return Journal(
            self.id,
            self.attempt,
            restored,
            self.clock(),
            progress,
            changes,
            served=served.request,
            stored=stored,
        )

    def obey(self, orders: Orders) -> None:
        if orders != self._orders and orders.pod == self.id:
            self._orders = orders
            with self._lock:
                self._unread = [change for change in self._unread if change.number > orders.read]
            self.uploader.release(orders.applied, orders.hold, (*orders.required, *orders.optional))

    def serve(self, catalog: Catalog) -> None:
        with self._serving:
            if self.has_request:
                orders = self._orders
                try:
                    self.uploader.upload(catalog, orders.required, orders.optional)
                finally:
                    self._served = orders

    def _take(self, recorded: Recorded | None) -> None:
        if recorded:
            self.uploader.hold(recorded)
            patience = max(map(self._torn.patience, recorded.seen), default=self.settle)
            self._young.append((recorded, recorded.change.ended + patience))

    def _outlived(self, now: float) -> bool:
        """A trainer that has written since is alive, whatever the size of its files."""
        (oldest, due), (newest, _) = self._young[0], self._young[-1]
        wrote_since = newest.change.began > oldest.change.ended + self.settle and newest.change.writes
        return now >= due or bool(wrote_since)

    def _release(self, stopped_at: float | None, ending: Ending | None) -> None:
        change, seen = self._young.popleft()[0]
        judged = [each.write._replace(torn=self._torn.is_torn(each, stopped_at, ending)) for each in seen]
        for write in judged:
            if not write.torn:
                self._torn.remember(write.name, write.size)
        for name in change.deleted:
            self._torn.forget(name)
        # A temporary file matters only as a sign that the trainer's end cut a save short.
        renamed = {name for later, _ in self._young for name in later.change.deleted} if ending else set()
        cut_short = {write.name for write in judged if write.torn and (ending or stopped_at)} - renamed
        writes = [write for write in judged if write.name in cut_short or not names.is_temporary(write.name)]
        deleted = [name for name in change.deleted if not names.is_temporary(name)]
        with self._lock:
            self._unread.append(change._replace(writes=writes, deleted=deleted))


def _exit(ending: Ending) -> Exit:
    if ending.killed:
        return Exit.KILLED
    if ending.stopped:
        return Exit.STOPPED
    return Exit.FINISHED if ending.exit_code == 0 else Exit.FAILED
