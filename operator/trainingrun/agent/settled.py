"""Decides which files in the checkpoint folder are whole, and so may be stored."""

import fnmatch
import os
import stat
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trainingrun.agent.activity import Activity, Watcher, is_open_for_writing
from trainingrun.agent.errors import AgentError
from trainingrun.agent.files import MAX_FILES, is_storable
from trainingrun.agent.trainer import Ending

# Dying closes a file too, so a close counts only once the trainer has outlived it by this long.
SETTLE_SECONDS = 2.0
# The same where the close, or the trainer's end, cannot be seen as it happens.
BLIND_SETTLE_SECONDS = 10.0
FOLDER_WAIT_SECONDS = 300.0

_TEMPORARY = ("*.tmp", "*.temp", "*.part", "*.partial", ".tmp*", "*.tempstate*")
# These stay open for the whole of training, so nothing waits for them.
_LOGS = ("*.log", "*tfevents*", "*.lock")


class Version(NamedTuple):
    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Version":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


@dataclass
class Survey:
    present: set[str] = field(default_factory=set)
    ready: dict[str, Version] = field(default_factory=dict)  # new or changed, and whole
    unfinished: set[str] = field(default_factory=set)
    unreadable: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)


class Surveyor:
    def __init__(self, root: Path, watcher: Watcher, supervised: bool) -> None:
        self._root = root
        self._watcher = watcher
        self._settle = SETTLE_SECONDS if supervised else BLIND_SETTLE_SECONDS
        self._since: dict[str, tuple[Version, float]] = {}
        watcher.watch(root)

    def survey(self, stored: dict[str, Version], ending: Ending | None) -> Survey:
        """`ending` is None while the trainer runs. Files still at their `stored` version are passed over."""
        found, now = Survey(), time.monotonic()
        self._visit(self._root, "", stored, ending, now, found)
        self._since = {name: since for name, since in self._since.items() if name in found.present}
        if ending is None or ending.stopped or not ending.supervised:
            # A checkpoint made of several files lives in a folder of its own, and is stored all at once.
            busy = {os.path.dirname(name) for name in found.unfinished} - {""}
            for name in [name for name in found.ready if os.path.dirname(name) in busy]:
                if now - self._since[name][1] < FOLDER_WAIT_SECONDS:
                    del found.ready[name]
        return found

    def _visit(
        self,
        folder: Path,
        prefix: str,
        stored: dict[str, Version],
        ending: Ending | None,
        now: float,
        found: Survey,
    ) -> None:
        handle = self._watcher.watch(folder)
        try:
            names = os.listdir(folder)
        except PermissionError:
            found.unreadable.add(prefix or ".")
            return
        except (FileNotFoundError, NotADirectoryError):
            return
        for name in names:
            path, relative = folder / name, prefix + name
            try:
                status = path.lstat()
                if not is_storable(name):
                    found.unreadable.add(ascii(relative))
                elif _matches(name, _TEMPORARY):
                    if time.time() - status.st_mtime < self._settle:
                        found.unfinished.add(relative)
                elif stat.S_ISDIR(status.st_mode):
                    self._visit(path, relative + "/", stored, ending, now, found)
                elif stat.S_ISLNK(status.st_mode):
                    if (target := Path(os.path.realpath(path))).is_relative_to(self._root):
                        found.links[relative] = os.path.relpath(target, folder)
                elif stat.S_ISREG(status.st_mode):
                    found.present.add(relative)
                    if (version := Version.of(status)) != stored.get(relative):
                        self._judge(
                            relative, version, self._watcher.activity(handle, name), ending, now, found
                        )
            except PermissionError:
                found.unreadable.add(relative)
            except FileNotFoundError:
                continue
            if len(found.present) > MAX_FILES:
                raise AgentError(
                    f"The checkpoint folder holds over {MAX_FILES:,} files. Delete old checkpoints."
                )

    def _judge(
        self,
        name: str,
        version: Version,
        seen: Activity | None,
        ending: Ending | None,
        now: float,
        found: Survey,
    ) -> None:
        path = self._root / name
        if name not in self._since or self._since[name][0] != version:
            self._since[name] = version, now
        if not os.access(path, os.R_OK):
            found.unreadable.add(name)
            found.unfinished.add(name)
            return
        busy = is_open_for_writing(path)
        # A hard link, or a change of times, looks like a write that never ends.
        if seen and seen.closed is None and (busy is False or path.stat().st_nlink > 1):
            seen = None
        quiet_since = min(self._since[name][1], now - (time.time() - path.stat().st_ctime))
        if not busy and self._is_whole(seen, quiet_since, ending, now) and not _is_torn_zip(path):
            found.ready[name] = version
        elif not _matches(path.name, _LOGS):
            found.unfinished.add(name)

    def _is_whole(self, seen: Activity | None, quiet_since: float, ending: Ending | None, now: float) -> bool:
        if ending and ending.supervised and (ending.exit_code == 0 or not ending.stopped):
            return True
        stop = ending.stopped_at if ending and ending.supervised else None
        if seen is None:
            return (stop or now) - quiet_since >= BLIND_SETTLE_SECONDS
        if seen.closed is None:
            return False
        if seen.renamed:
            return True
        if ending and stop:
            # A write that the signal interrupted is torn. One that began after it is a handler's last save.
            return seen.closed < stop or (seen.opened > stop and seen.closed < ending.ended_at)
        return now - seen.closed >= self._settle


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _is_torn_zip(path: Path) -> bool:
    """torch.save, Keras and NumPy write zip files, whose directory comes last."""
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" and not zipfile.is_zipfile(file)
