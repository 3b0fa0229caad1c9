"""A container's output, kept in memory and served as a kubelet serves it."""

import asyncio
import itertools
import os
from collections import deque
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime, timedelta

MAX_BYTES = 10 * 2**20
_LINE_OVERHEAD = 150  # what Python spends on each entry
_MAX_LINE = 2**16


class Log:
    def __init__(self) -> None:
        self._lines: deque[tuple[datetime, bytes]] = deque()
        self._dropped = 0
        self._size = 0
        self._partial = b""
        self._grown = asyncio.Event()
        self.closed = asyncio.Event()

    def open(self) -> int:
        """Start collecting. Returns the pipe's writing end, which the caller closes."""
        reader, writer = os.pipe()
        asyncio.get_running_loop().add_reader(reader, self._read, reader)
        return writer

    def _read(self, reader: int) -> None:
        chunk = os.read(reader, _MAX_LINE)
        *whole, self._partial = (self._partial + chunk).split(b"\n")
        lines = [line + b"\n" for line in whole]
        if self._partial and (not chunk or len(self._partial) >= _MAX_LINE):
            lines.append(self._partial)
            self._partial = b""
        moment = datetime.now(UTC)
        self._lines.extend((moment, line) for line in lines)
        self._size += sum(len(line) + _LINE_OVERHEAD for line in lines)
        while self._size > MAX_BYTES:
            self._size -= len(self._lines.popleft()[1]) + _LINE_OVERHEAD
            self._dropped += 1
        if not chunk:
            asyncio.get_running_loop().remove_reader(reader)
            os.close(reader)
            self.closed.set()
        self._grown.set()
        self._grown = asyncio.Event()

    def tail(self, lines: int) -> bytes:
        return b"".join(line for _, line in list(self._lines)[-lines:])

    async def read(self, options: Mapping[str, str]) -> AsyncIterator[bytes]:
        """Serve the query of a pod's `log` subresource, which the API server has validated."""
        since = datetime.fromisoformat(options.get("sinceTime", "1970-01-01T00:00:00Z"))
        if "sinceSeconds" in options:
            since = datetime.now(UTC) - timedelta(seconds=int(options["sinceSeconds"]))
        stamp = "%Y-%m-%dT%H:%M:%S.%f000Z " if options.get("timestamps") == "true" else ""
        allowance = int(options.get("limitBytes", 2**62))
        position = self._dropped + len(self._lines) - int(options.get("tailLines", len(self._lines)))
        while True:
            grown, last = self._grown, self.closed.is_set() or options.get("follow") != "true"
            lines = itertools.islice(self._lines, max(position - self._dropped, 0), None)
            chunk = b"".join(at.strftime(stamp).encode() + line for at, line in lines if at >= since)
            position = self._dropped + len(self._lines)
            yield chunk[:allowance]
            allowance -= len(chunk)
            if last or allowance <= 0:
                return
            await grown.wait()
