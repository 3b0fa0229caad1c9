"""Ending every process of a sandbox or a container, even those that left its session or lost their parent."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

# Both hold a random value, which every descendant inherits.
SANDBOX_MARK = "_SANDBOX_ID"
CONTAINER_MARK = "_SANDBOX_CONTAINER"


def marked(variable: str, value: str) -> list[psutil.Process]:
    """The other live processes that were started with this variable."""
    entry = f"{variable}={value}".encode()
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if pid != os.getpid() and entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                found.append(psutil.Process(pid))
    return found


def kill_all(find: Callable[[], list[psutil.Process]], seconds: float = 30) -> list[int]:
    """Kill what `find` returns until nothing is left, as one may fork meanwhile. Returns the survivors."""
    deadline = time.monotonic() + seconds
    alive: list[psutil.Process] = []
    while alive := [process for process in {*alive, *find()} if _alive(process)]:
        if time.monotonic() > deadline:
            break
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
    return [process.pid for process in alive]


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
