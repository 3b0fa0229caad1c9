"""Follows one pod's checkpoint folder, and records each state in which it was at rest."""

import os
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from trainingrun.agent.checkpoint import formats, names
from trainingrun.agent.checkpoint.messages import Change, Write
from trainingrun.agent.file_watcher import Activity, Watcher, is_open_for_writing
from trainingrun.storage.errors import TransferError
from trainingrun.storage.files import MAX_FILES, folders_of

# A write that nobody saw end counts as finished after this long.
BLIND_SETTLE_SECONDS = 10.0
# A text file that has been open for the first time is a log; so is any other, but tensors, after the second.
_TEXT_LOG_SECONDS, _ANY_LOG_SECONDS = 2.0, 300.0
# A new file appears a moment before the kernel counts it as open for writing.
_OPENING_SECONDS = 1.0
_RESCAN_SECONDS = 5.0
_ROUNDS = 5


class FileVersion(NamedTuple):
    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> "FileVersion":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


@dataclass(slots=True)
class LocalWrite:
    """A write, with what only this pod needs to know of it."""

    write: Write
    version: FileVersion | None
    renamed: bool = False
    whole: bool | None = None
    zipped: bool = False


class Recorded(NamedTuple):
    change: Change
    seen: list[LocalWrite]


class FolderRecorder:
    def __init__(
        self,
        root: Path,
        watcher: Watcher,
        restored: Mapping[str, FileVersion | str],
        clock: Callable[[], float],
        since: float,
    ) -> None:
        """`restored` has each file's version, and each link's target, as they were at the time `since`."""
        self.unreadable: set[str] = set()
        self._root, self._watcher, self._clock = root, watcher, clock
        self._recorded = dict(restored)
        self._folders = {folder for name in restored for folder in folders_of(name)}
        self._found: dict[str, FileVersion | str] = {}
        self._children: dict[str, set[str]] = {}
        self._pending = set(restored)
        self._gone_folders: set[str] = set()
        # When each file's recorded version was closed.
        self._closed: dict[str, float] = {}
        self._logs: set[str] = set()
        # By pattern, the size of the last file that was seen at rest.
        self._usual_sizes: dict[str, int] = {}
        self._unseen: dict[tuple[str, FileVersion], float] = {}
        self._span: tuple[float, float] | None = None
        self._began = self._next_scan = self.known_until = since
        self._changes = self._writes = 0

    def record(self, final: bool = False) -> Recorded | None:
        """`final` says that no writer is left, so a file that was never closed is not waited for."""
        if final:
            self._next_scan = 0
        for _ in range(_ROUNDS):
            now = self._clock()
            if not self._refresh(now):
                break
        else:
            if not final:
                return None
        if self._span is None and not (final and self._pending):
            self.known_until = now
            return None
        return self._capture(now, final) if final or self._is_at_rest(now) else None

    def _is_at_rest(self, now: float) -> bool:
        writing = {
            name: opened for name, opened in self._watcher.unclosed().items() if self._is_being_written(name)
        }
        return not self.unreadable and all(
            self._is_log(name, opened, now) for name, opened in writing.items()
        )

    def _refresh(self, now: float) -> bool:
        """Returns whether anything but a log had changed."""
        touched = self._watcher.take_touched()
        if now >= self._next_scan or "" in touched:
            before = dict(self._found or self._recorded)
            self._visit("")
            meanwhile = self._watcher.take_touched()
            touched |= {name: (touched.get(name, span)[0], span[1]) for name, span in meanwhile.items()}
            differing = {name for name, _ in before.items() ^ self._found.items()} - touched.keys()
            # inotify missed these.
            touched |= dict.fromkeys(differing, (self.known_until, now))
            rest = max(_RESCAN_SECONDS, 50 * (self._clock() - now))
            self._next_scan = 0 if "" in meanwhile else self._clock() + rest
            self._pending = {
                name for name in self._pending if self._found.get(name) != self._recorded.get(name)
            }
        for name in (touched.keys() | self.unreadable) - {""}:
            self._visit(name)
        times = [span for name, span in touched.items() if name not in self._logs and not names.is_log(name)]
        times += [self._span] if times and self._span else []
        if times:
            self._span = (
                max(min(first for first, _ in times), self.known_until),
                max(last for _, last in times),
            )
        return bool(times)

    def _visit(self, name: str) -> None:
        self._forget(name)
        path = os.path.join(self._root, name)
        try:
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                self._watcher.watch(Path(path))
                self._children[name] = set()
                self._gone_folders.discard(name)
                for entry in os.listdir(path):
                    self._visit(f"{name}/{entry}" if name else entry)
            elif stat.S_ISREG(status.st_mode):
                self._found[name] = FileVersion.of(status)
            elif stat.S_ISLNK(status.st_mode) and (target := Path(os.path.realpath(path))).is_relative_to(
                self._root
            ):
                self._found[name] = os.path.relpath(target, os.path.dirname(path))
        except PermissionError:
            self.unreadable.add(name)
        except (FileNotFoundError, NotADirectoryError):
            return
        if name:
            self._children.setdefault(names.parent(name), set()).add(name)
        if name in self._found:
            self._pending.add(name)
            if len(self._found) > MAX_FILES:
                self._next_scan = 0
                raise TransferError(
                    f"The checkpoint folder holds over {MAX_FILES:,} files. Delete old checkpoints."
                )

    def _forget(self, name: str) -> None:
        self.unreadable.discard(name)
        self._children.get(names.parent(name), set()).discard(name)
        if self._found.pop(name, None) is not None:
            self._pending.add(name)
        if name in self._children:
            for child in list(self._children[name]):
                self._forget(child)
            del self._children[name]
            self._gone_folders.add(name)

    def _is_being_written(self, name: str) -> bool:
        """A hard link, or a change of times, looks to inotify like a write that never ends."""
        if not isinstance(self._found.get(name), FileVersion):
            return False
        try:
            linked = (self._root / name).stat().st_nlink > 1
        except OSError:
            return True
        busy = is_open_for_writing(self._root / name)
        return not linked if busy is None else busy

    def _is_log(self, name: str, opened: float, now: float) -> bool:
        if name not in self._logs and not names.is_log(name):
            limit = _TEXT_LOG_SECONDS if names.may_be_log(name) else _ANY_LOG_SECONDS
            if (
                names.holds_tensors(name)
                or names.parse(name).pattern in self._usual_sizes
                or now - opened < limit
            ):
                return False
            self._logs.add(name)
        return True

    def _capture(self, now: float, final: bool) -> Recorded | None:
        began, ended = self._span or (now, now)
        seen, deleted, still_open, at_rest = [], [], set(), True
        activities = self._watcher.activities(self._pending)
        for name in sorted(self._pending):
            found, activity = self._found.get(name), activities.get(name)
            if found is None:
                deleted += [name] if name in self._recorded else []
            elif found != self._recorded.get(name) or (
                activity and activity.opened > self._closed.get(name, self._began)
            ):
                if isinstance(found, str):
                    seen.append(LocalWrite(Write(0, name, 0, ended, [ended], link=found), None, renamed=True))
                elif each := self._look_at(name, found, activity, now, final):
                    seen.append(each)
                elif final or self._is_log(name, activity.opened if activity else now, now):
                    still_open.add(name)
                else:
                    at_rest = False
        if not at_rest:
            return None
        self._unseen.clear()
        for each in seen:
            self._writes += 1
            each.write = write = each.write._replace(id=self._writes)
            self._recorded[write.name] = self._found[write.name]
            self._closed[write.name] = write.closed[-1]
            self._folders.update(folders_of(write.name))
        for name in deleted:
            del self._recorded[name]
            self._closed.pop(name, None)
        gone = self._gone_folders & self._folders
        self._folders -= gone
        self._pending, self._gone_folders, self._span, self.known_until = still_open, set(), None, now
        self._changes += 1
        deleted += [f"{folder}/" for folder in sorted(gone)]
        return Recorded(Change(self._changes, began, ended, [each.write for each in seen], deleted), seen)

    def _look_at(
        self, name: str, version: FileVersion, activity: Activity | None, now: float, final: bool
    ) -> LocalWrite | None:
        """None if the file is not at rest."""
        path, ended = self._root / name, self._span[1] if self._span else now
        busy = False if final else is_open_for_writing(path)
        if busy:
            return None
        if activity and activity.closed is None and not final:
            opening = version.size == 0 and now - activity.opened < _OPENING_SECONDS
            if opening or self._is_being_written(name):
                return None
        try:
            # Its writer may have gone on and closed it since the folder was read.
            if not final and FileVersion.of(path.lstat()) != version:
                return None
            findings = formats.inspect(path, version.size)
        except PermissionError:
            self.unreadable.add(name)
            return None
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        if (
            activity is None
            and busy is None
            and not findings.whole
            and not self._seems_closed(name, version, now)
        ):
            return None
        if not (name in self._logs or names.is_log(name)):
            self._usual_sizes[names.parse(name).pattern] = version.size
        closed = min(activity.closed or ended, now) if activity else ended
        earlier = [each for each in activity.earlier if each > self._closed.get(name, 0)] if activity else []
        write = Write(
            0,
            name,
            version.size,
            activity.opened if activity else closed,
            [*earlier, closed],
            torn=findings.whole is False,
            log=name in self._logs or names.is_log(name),
            lightning=findings.lightning,
            shards=findings.shards,
        )
        return LocalWrite(
            write, version, bool(activity and activity.renamed), findings.whole, findings.zipped
        )

    def _seems_closed(self, name: str, version: FileVersion, now: float) -> bool:
        """For another user's file that was written before its new folder could be watched."""
        since = self._unseen.setdefault((name, version), self._span[1] if self._span else now)
        usual = self._usual_sizes.get(names.parse(name).pattern)
        went_on = self._span is not None and self._span[1] > since
        return (went_on if usual is None else version.size >= usual) or now - since >= BLIND_SETTLE_SECONDS
