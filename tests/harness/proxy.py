"""A TCP proxy on loopback, to put between a client and a server that must seem down or stuck."""

import contextlib
import socket
import threading
from typing import Self
from urllib.parse import urlsplit


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Proxy:
    """`with Proxy("http://127.0.0.1:5000") as proxy:` serves the same at `proxy.url`."""

    def __init__(self, upstream: str) -> None:
        target = urlsplit(upstream)
        assert target.hostname in ("127.0.0.1", "localhost"), "only servers on this machine are proxied"
        self._upstream = ("127.0.0.1", target.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{target.scheme}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self._down = False
        self._unanswered = b""
        self._muted: set[socket.socket] = set()
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _close(self._listener)
        self.cut()

    def cut(self) -> None:
        """Drop every connection, and each new one."""
        self._down = True
        self._drop_all()
        self._flowing.set()

    def stall(self) -> None:
        """Keep connections open and pass nothing on, as a dead network path does."""
        self._flowing.clear()

    def withhold_answer_to(self, request: bytes) -> None:
        """Pass on a request that holds these bytes, and never its answer."""
        self._unanswered = request

    def restore(self) -> None:
        """Serve new connections. Stalled ones are lost."""
        self._unanswered = b""
        if not self._flowing.is_set():
            self._drop_all()
        self._down = False
        self._flowing.set()

    def _drop_all(self) -> None:
        for each in self._sockets.copy():
            _close(each)

    def _accept(self) -> None:
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            self.connections += 1
            try:
                if self._down:
                    raise ConnectionRefusedError
                server = socket.create_connection(self._upstream)
            except OSError:
                _close(client)
                continue
            self._sockets |= {client, server}
            for ends in ((client, server), (server, client)):
                threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and self._flowing.wait() and not self._down:
                if self._unanswered and self._unanswered in data:
                    self._muted.add(sink)
                if source not in self._muted:
                    sink.sendall(data)
        # A stalled path does not deliver the other side's goodbye either.
        self._flowing.wait()
        for each in (source, sink):
            _close(each)
            self._sockets.discard(each)


def _close(connection: socket.socket) -> None:
    # Closing alone would not wake a thread that is blocked on the socket.
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
