"""Waiting on a condition."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Far more than anything needs on an idle machine: a deadline is only there to end a failing test.
DEADLINE = float(os.environ.get("TRAININGRUN_TEST_DEADLINE", "180"))


def eventually(
    check: Callable[[], T | None], what: str = "", *, timeout: float = DEADLINE, interval: float = 0.3
) -> T:
    """Return the first true value of `check`."""
    __tracebackhide__ = True
    end = time.monotonic() + timeout
    while not (value := check()):
        if time.monotonic() > end:
            raise AssertionError(f"Waited {timeout:g}s in vain for {what or 'a condition'}")
        time.sleep(interval)
    return value


def wait_for_next_second() -> None:
    """Kubernetes keeps times in whole seconds. What is created after this is younger than all before."""
    second = int(time.time())
    eventually(lambda: int(time.time()) > second, "the next second")
