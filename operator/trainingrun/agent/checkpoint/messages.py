"""What the pods' sidecars and the leader's tell each other, through storage.

    checkpoints/live/leader           the leader's `Notice`
    checkpoints/live/pods/<replica>   each other pod's `Journal`

Each has one writer. Both ends run the same release, so these are no stored format.
"""

import json
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, Self

from trainingrun.agent.checkpoint.index import Entry

NOTICE_KEY = "live/leader"
JOURNAL_FOLDER = "live/pods/"
ARRIVAL_FOLDER = "live/arrived/"


class Exit(StrEnum):
    FINISHED = "finished"
    FAILED = "failed"
    STOPPED = "stopped"
    KILLED = "killed"


class Write(NamedTuple):
    """One version of a file or link. Its id is unique within a pod's journal."""

    id: int
    name: str
    size: int
    opened: float
    # When it was closed, and before that when any version was that nobody saw at rest.
    closed: Sequence[float]
    link: str | None = None
    torn: bool = False
    # Kept with a save, but no part of one.
    log: bool = False
    lightning: bool = False
    # For torch.distributed.checkpoint's .metadata: the files beside it that it refers to.
    shards: Sequence[str] = ()


class Change(NamedTuple):
    """From one state of a pod's folder at rest to the next. What it held between the two times is unknown."""

    number: int
    began: float
    ended: float
    writes: Sequence[Write]
    # A folder's name ends in a slash.
    deleted: Sequence[str] = ()


class PodProgress(NamedTuple):
    # The changes so far tell what the folder held up to this time.
    known_until: float
    stopped_at: float | None = None
    exit: str | None = None


class Journal(NamedTuple):
    pod: str
    attempt: int
    restored: int | None
    now: float
    progress: PodProgress
    # Those that the leader has not read.
    changes: Sequence[Change]
    # From the latest notice.
    session: str | None = None
    question: int = 0
    # The latest request that was carried out, and by id the files that it stored.
    served: int = 0
    stored: Mapping[int, Entry] = {}
    # The sidecar has ended, and takes no more requests.
    left: bool = False

    def dump(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @classmethod
    def load(cls, content: bytes) -> Self:
        raw = cls(**json.loads(content))
        changes = [Change(*each) for each in raw.changes]
        return raw._replace(
            progress=PodProgress(*raw.progress),
            changes=[each._replace(writes=[Write(*write) for write in each.writes]) for each in changes],
            stored={int(number): Entry(*entry) for number, entry in raw.stored.items()},
        )


class Orders(NamedTuple):
    """The leader's word to one pod."""

    request: int = 0
    required: Sequence[int] = ()
    optional: Sequence[int] = ()
    # The latest change that it has read.
    read: int = 0
    # It may yet ask for the files as they were after `hold`, after `applied`, or after any change later than that.
    applied: int = 0
    hold: int = 0
    # The pod that these are for: the notice may be left from an earlier gang.
    pod: str | None = None


class Notice(NamedTuple):
    session: str
    # Every pod answers a new question with its journal, changed or not.
    question: int
    orders: Mapping[str, Orders]
    closed: bool = False
    # Whether the script is known to save in the checkpoint folder, and not somewhere of its own.
    in_use: bool = False
    # A pod has fallen silent, so no later save can be stored.
    pod_lost: bool = False

    def dump(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @classmethod
    def load(cls, content: bytes) -> Self:
        raw = cls(**json.loads(content))
        return raw._replace(orders={replica: Orders(*each) for replica, each in raw.orders.items()})
