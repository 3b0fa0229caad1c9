"""Free loopback ports that stay free until a slow program gets round to binding them."""

import random
import socket
from pathlib import Path

from trainingrun.sandbox import SandboxError

LOOPBACK = "127.0.0.1"
_LOWEST = 10000


class Port:
    """A port that no sandbox on this machine takes again until it is released or its holder exits.

    It lies below the range that the kernel gives to outgoing connections and to `bind(0)`. The claim
    is an abstract socket, which leaves nothing on disk and is shared by all users.
    """

    def __init__(self) -> None:
        ephemeral = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
        for number in random.sample(range(_LOWEST, max(ephemeral, 2 * _LOWEST)), 1000):
            self._claim = socket.socket(socket.AF_UNIX)
            try:
                self._claim.bind(f"\0trainingrun-port-{number}")
                with socket.socket() as probe:
                    probe.bind((LOOPBACK, number))
            except OSError:
                self._claim.close()
            else:
                self.number = number
                return
        raise SandboxError(f"no free port above {_LOWEST}: stop some servers or sandboxes")

    def __str__(self) -> str:
        return str(self.number)

    def release(self) -> None:
        self._claim.close()
