"""A run's log as an iterator."""

import queue
import threading
from collections.abc import Callable, Generator

from trainingrun.client.cluster import Connection
from trainingrun.client.errors import ClusterError
from trainingrun.client.pods.logs import LogLine, LogOptions, read_logs
from trainingrun.client.runs import RunView

_BUFFERED_LINES = 1000


class _QueueSink:
    def __init__(self, on_notice: Callable[[str], None]) -> None:
        self.items: queue.Queue[LogLine | Exception | None] = queue.Queue(_BUFFERED_LINES)
        self.abandoned = False
        self._on_notice = on_notice

    def put(self, item: LogLine | Exception | None) -> None:
        while not self.abandoned:
            try:
                return self.items.put(item, timeout=1)
            except queue.Full:
                continue
        return None

    def line(self, line: LogLine) -> None:
        self.put(line)
        self._end_if_abandoned()

    def notice(self, text: str) -> None:
        self._end_if_abandoned()
        self._on_notice(text)

    def empty(self, why: str) -> None:
        self.notice(why)

    def outage(self, error: ClusterError) -> None:
        self.notice(str(error))

    def _end_if_abandoned(self) -> None:
        if self.abandoned:
            raise BrokenPipeError


def log_lines(
    cluster: Connection, run: RunView, options: LogOptions, on_notice: Callable[[str], None] = lambda _: None
) -> Generator[LogLine, None, None]:
    """If the caller stops early, the reading ends at the next line."""
    sink = _QueueSink(on_notice)

    def read() -> None:
        try:
            read_logs(cluster, run, options, sink)
        except Exception as error:
            sink.put(error)
        else:
            sink.put(None)

    threading.Thread(target=read, daemon=True).start()
    try:
        while (item := sink.items.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        sink.abandoned = True
