"""A checkpoint's index: its files, where each is stored, and its checksum."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from trainingrun.storage.errors import Damaged, TransferError
from trainingrun.storage.files import checked

VERSION = 2
# Version 1 has one index for each pod, with `files` and `links` alone.
_READABLE = (1, VERSION)


class Entry(NamedTuple):
    key: str  # under checkpoints/
    size: int
    sha256: str


@dataclass(frozen=True)
class Index:
    number: int
    files: Mapping[str, Entry]
    links: Mapping[str, str] = field(default_factory=dict)
    # The file or folder to resume from. Empty for the whole folder; None if it holds only logs and settings.
    path: str | None = ""
    attempt: int | None = None
    created_at: str | None = None
    # The value of `checkpoint.restore` that the training which led here had followed.
    restore: str | None = None
    # What earlier saves wrote, so that the next attempt knows half a save when it sees one.
    shapes: Sequence[Mapping[str, int]] = ()
    # Whether a framework wrote it that keeps all of its state in `path`.
    self_contained: bool = False
    # How many pods wrote it. Older indexes do not say.
    pods: int | None = None

    @property
    def title(self) -> str:
        return f"{self.number} ({self.path})" if self.path else str(self.number)

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.files.values())

    def dump(self) -> bytes:
        document = {
            "version": VERSION,
            "path": self.path,
            "attempt": self.attempt,
            "createdAt": self.created_at,
            "restore": self.restore,
            "files": {name: entry._asdict() for name, entry in sorted(self.files.items())},
            "links": self.links,
            "shapes": self.shapes,
            "selfContained": self.self_contained,
            "pods": self.pods,
        }
        return json.dumps(document).encode()

    @classmethod
    def load(cls, number: int, content: bytes | str, source: str) -> Self:
        try:
            raw = json.loads(content)
            if raw["version"] not in _READABLE:
                raise TransferError(
                    f"{source} has version {raw['version']!r}, and this program reads up to {VERSION}. "
                    "Upgrade trainingrun."
                )
            path = raw.get("path", "")
            return cls(
                number,
                {
                    checked(name, source): Entry(
                        checked(each["key"], source), int(each["size"]), each["sha256"]
                    )
                    for name, each in raw["files"].items()
                },
                {checked(name, source): str(target) for name, target in raw["links"].items()},
                path and checked(path, source),
                raw.get("attempt"),
                raw.get("createdAt"),
                raw.get("restore"),
                [{key: int(count) for key, count in shape.items()} for shape in raw.get("shapes", ())],
                raw.get("selfContained") is True,
                raw.get("pods") and int(raw["pods"]),
            )
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise Damaged(f"{source} is not a checkpoint index ({error!r}).") from error
