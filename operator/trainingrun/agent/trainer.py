"""The sidecar's view of the trainer, through the files that supervise.sh leaves in their shared volume."""

import contextlib
import os
import time
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from trainingrun.agent.file_watcher import Watcher
from trainingrun.api.agent_plan import STOPPING_FILE, SUPERVISOR_FILE

_EXIT_FILE = "exit"
_REQUESTS_FILE = "requests"
_SIGNALLED = range(129, 160)
_TERMINATED = 143


@dataclass(frozen=True)
class Ending:
    """`exit_code` is None if the supervisor was killed, or if there is none. Times are monotonic."""

    supervised: bool
    exit_code: int | None
    ended_at: float
    stopped_at: float | None = None

    @property
    def killed(self) -> bool:
        if self.exit_code is None:
            return self.supervised
        return self.exit_code in _SIGNALLED and not (self.exit_code == _TERMINATED and self.stopped)

    @property
    def stopped(self) -> bool:
        return self.stopped_at is not None

    @property
    def may_have_succeeded(self) -> bool:
        return not self.stopped and (self.exit_code == 0 or not self.supervised)

    def __str__(self) -> str:
        if self.killed:
            return "was killed"
        return "was told to stop" if self.stopped else f"exited with code {self.exit_code}"


def install_supervisor(state: Path) -> None:
    (state / SUPERVISOR_FILE).write_bytes(
        (resources.files("trainingrun.agent") / SUPERVISOR_FILE).read_bytes()
    )
    with contextlib.suppress(FileExistsError):
        os.mkfifo(state / _REQUESTS_FILE)


class Trainer:
    def __init__(self, state: Path, watcher: Watcher, supervised: bool) -> None:
        self.supervised = supervised
        self._state = state
        self._watcher = watcher
        self._handle = watcher.watch(state)

    def has_ended(self) -> bool:
        seen = self._watcher.activity(self._handle, _EXIT_FILE)
        return bool(seen and seen.closed) or self._exit_code() is not None

    def stopped_at(self) -> float | None:
        """When the trainer was told to stop, if it was."""
        if seen := self._watcher.activity(self._handle, STOPPING_FILE):
            return seen.opened
        with contextlib.suppress(FileNotFoundError):
            return time.monotonic() - (time.time() - (self._state / STOPPING_FILE).stat().st_mtime)
        return None

    def ending(self, now: float) -> Ending:
        seen = self._watcher.activity(self._handle, _EXIT_FILE)
        return Ending(self.supervised, self._exit_code(), (seen and seen.closed) or now, self.stopped_at())

    def ask_to_open_files(self) -> None:
        """The supervisor runs as the trainer's user, and so can make its files readable."""
        self._request(b"\n")

    def kill(self) -> None:
        self._request(b"kill\n")

    def _request(self, line: bytes) -> None:
        with contextlib.suppress(OSError):
            descriptor = os.open(self._state / _REQUESTS_FILE, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(descriptor, line)
            finally:
                os.close(descriptor)

    def _exit_code(self) -> int | None:
        try:
            return int((self._state / _EXIT_FILE).read_text())
        except (FileNotFoundError, ValueError):
            return None
