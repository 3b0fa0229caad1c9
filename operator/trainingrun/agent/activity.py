"""Knows which files are being written, and when each was opened, closed or renamed.

A file's size and time cannot tell a finished file from one whose writer has stalled. inotify can, whichever
user the writer is. A read lease covers what inotify misses, but only for files of the agent's own user.
"""

import ctypes
import fcntl
import logging
import os
import select
import signal
import struct
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

log = logging.getLogger(__name__)

_MODIFY, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x8, 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _IS_FOLDER = 0x4000, 0x8000, 0x40000000
_EVENTS = _MODIFY | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_HEADER = struct.Struct("iIII")


@dataclass(frozen=True)
class Activity:
    """Times are `time.monotonic()`, in the order of the events. `closed` is None during a write."""

    opened: float
    closed: float | None
    renamed: bool = False


class Watcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._folders: dict[int, Path] = {}
        self._files: dict[tuple[int, str], Activity] = {}
        self._moving: dict[int, Activity] = {}
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = self._libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        if self._descriptor < 0:
            log.warning(
                "No inotify (%s): a checkpoint counts as finished once it has been left alone for a while.",
                os.strerror(ctypes.get_errno()),
            )
        else:
            threading.Thread(target=self._follow, daemon=True).start()

    def watch(self, folder: Path) -> int:
        """Returns a handle that stays the same when the folder is renamed; negative if it cannot be watched."""
        with self._lock:
            return self._watch(folder)

    def activity(self, handle: int, name: str) -> Activity | None:
        """None for a file that nothing was seen to write."""
        with self._lock:
            self._drain()
            return self._files.get((handle, name))

    def close(self) -> None:
        self._closed = True

    def _watch(self, folder: Path) -> int:
        handle: int = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), _EVENTS)
        if handle >= 0:
            self._folders[handle] = folder
        return handle

    def _follow(self) -> None:
        while not self._closed:
            select.select([self._descriptor], [], [], 1.0)
            with self._lock:
                self._drain()
            # The kernel merges a file's repeated writes while they wait, so a pause saves most of the work.
            time.sleep(0.005)
        with self._lock:
            os.close(self._descriptor)
            self._descriptor = -1

    def _drain(self) -> None:
        if self._descriptor < 0:
            return
        while True:
            try:
                events = os.read(self._descriptor, 1 << 16)
            except BlockingIOError:
                return
            offset = 0
            while offset < len(events):
                handle, mask, cookie, length = _HEADER.unpack_from(events, offset)
                offset += _HEADER.size + length
                self._note(handle, mask, cookie, os.fsdecode(events[offset - length : offset].rstrip(b"\0")))

    def _note(self, handle: int, mask: int, cookie: int, name: str) -> None:
        key, now = (handle, name), time.monotonic()
        known = self._files.get(key)
        if mask & _OVERFLOW:
            self._files.clear()
        elif mask & _IGNORED:
            self._folders.pop(handle, None)
        elif mask & _IS_FOLDER:
            if mask & (_CREATE | _MOVED_TO) and handle in self._folders:
                self._adopt(self._folders[handle] / name)
        elif mask & _MODIFY:
            if known is None or known.closed is not None:
                self._files[key] = Activity(now, None)
        elif mask & _CREATE:
            self._files[key] = Activity(now, None)
        elif mask & _CLOSE_WRITE:
            self._files[key] = Activity(known.opened if known else 0.0, now)
        elif mask & _MOVED_TO:
            self._files[key] = replace(self._moving.pop(cookie, Activity(now, now)), renamed=True)
        elif (gone := self._files.pop(key, None)) and mask & _MOVED_FROM:
            self._moving = {cookie: gone}

    def _adopt(self, top: Path) -> None:
        """A new folder may hold files before its watch begins."""
        if (handle := self._watch(top)) < 0:
            return
        try:
            entries = list(os.scandir(top))
        except OSError:
            return
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                self._adopt(Path(entry.path))
            elif (
                entry.is_file(follow_symlinks=False) and (busy := is_open_for_writing(entry.path)) is not None
            ):
                now = time.monotonic()
                self._files.setdefault((handle, entry.name), Activity(now, None if busy else now))


def is_open_for_writing(path: str | Path) -> bool | None:
    """None when the kernel will not say."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return None
    try:
        # A writer that arrives during the lease raises a signal here; the default one would end the agent.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    finally:
        os.close(descriptor)
    return False
