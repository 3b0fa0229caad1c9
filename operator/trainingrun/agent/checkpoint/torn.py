"""Which writes were cut short. Dying closes a file too, so a close alone proves nothing."""

from collections.abc import Mapping

from trainingrun.agent.checkpoint import names
from trainingrun.agent.checkpoint.recorder import LocalWrite
from trainingrun.agent.trainer import Ending

# A launcher outlives a rank that was killed by up to 30 seconds, while it stops the others.
LAUNCHER_SECONDS = 40.0
_DEATH_SECONDS = 0.5
_CLEARLY_SMALLER = 0.9


class TornWrites:
    def __init__(self, sizes: Mapping[str, int], settle: float) -> None:
        """`sizes` are the restored files'. A write stands once the trainer has outlived it by `settle` seconds."""
        self._settle = settle
        self._by_name: dict[str, int] = {}
        self._by_pattern: dict[str, int] = {}
        for name, size in sizes.items():
            self.remember(name, size)

    def remember(self, name: str, size: int) -> None:
        pattern = names.parse(name).pattern
        self._by_name[name] = size
        self._by_pattern[pattern] = min(size, self._by_pattern.get(pattern, size))

    def forget(self, name: str) -> None:
        self._by_name.pop(name, None)

    def patience(self, seen: LocalWrite) -> float:
        """For how long the trainer has to outlive the write."""
        suspect = not (seen.renamed or seen.whole or seen.write.log) and names.holds_tensors(seen.write.name)
        shrunk = suspect and seen.write.size < _CLEARLY_SMALLER * (self._usual(seen) or 0)
        return max(LAUNCHER_SECONDS, self._settle) if shrunk else self._settle

    def is_torn(self, seen: LocalWrite, stopped_at: float | None, ending: Ending | None) -> bool:
        write, closed = seen.write, seen.write.closed[-1]
        if write.torn or seen.renamed or seen.whole:
            return write.torn
        # When one pod is evicted and all ranks save, the others are told to stop in the middle of that save.
        # A zip is written from front to back, so one that has its usual size was not interrupted.
        full = seen.zipped and write.size == self._usual(seen)
        if stopped_at is not None and closed > stopped_at > write.opened and not full:
            return True
        if ending is None or closed < ending.ended_at - self.patience(seen):
            return False
        if not ending.supervised:
            return True
        if ending.may_have_succeeded or (stopped_at is not None and closed < stopped_at):
            return False
        if ending.killed and closed > ending.ended_at - _DEATH_SECONDS:
            return True
        # A checkpoint's files hardly change in size, so one that has shrunk just as the trainer failed is suspect.
        usual = self._usual(seen)
        return ending.killed if usual is None else write.size < usual

    def _usual(self, seen: LocalWrite) -> int | None:
        name = seen.write.name
        return (
            self._by_name[name] if name in self._by_name else self._by_pattern.get(names.parse(name).pattern)
        )
