"""Where a run's time went. It is stored only when the run moves on, so readers add the stretch under way."""

from datetime import datetime
from typing import Literal, Self, get_args

from pydantic import AwareDatetime

from trainingrun.api.base import Record

Activity = Literal["queued", "starting", "training", "recovering"]
ACCOUNTS = (*get_args(Activity), "lost")


class Interruption(Record):
    time: AwareDatetime
    """When training stopped."""
    seconds: int
    """How long it had gone on."""


class LiveGpuTime(Record):
    seconds: int = 0
    """GPU-seconds up to `since`."""
    since: AwareDatetime
    """From then on, each second adds `status.gpus`."""


class Seconds(Record):
    queued: int = 0
    """Seconds spent waiting for a queue, a quota, a node or another run's output."""
    starting: int = 0
    """Seconds from there to the first training."""
    training: int = 0
    """Seconds of training that was kept."""
    lost: int = 0
    """Seconds of training after the last checkpoint, which had to be done again."""
    recovering: int = 0
    """Seconds from an interruption until training went on."""
    before_pods: int = 0
    """The part of `starting` from before the first pod started, which `goodput` leaves out."""

    @property
    def total(self) -> int:
        return sum(getattr(self, account) for account in ACCOUNTS)

    @property
    def goodput(self) -> float | None:
        """None until something has been trained."""
        spent = max(self.starting - self.before_pods, 0) + self.training + self.lost + self.recovering
        return self.training / spent if self.training or self.lost else None

    @property
    def goodput_text(self) -> str | None:
        return None if self.goodput is None else f"{self.goodput:.2f}"

    def plus(self, other: "Seconds", less: "Seconds | None" = None) -> Self:
        """`less` is an earlier reading of `other` that has been added already."""
        sums = {
            name: getattr(self, name) + getattr(other, name) - (getattr(less, name) if less else 0)
            for name in Seconds.model_fields
        }
        return self.replace(**{name: max(seconds, 0) for name, seconds in sums.items()})


class Time(Seconds):
    activity: Activity | None = None
    """The account that the time from `since` will be added to."""
    since: AwareDatetime | None = None
    """When that began."""
    interruption: Interruption | None = None
    """Training of which it is not yet known how much was kept."""

    def at(self, now: datetime) -> Self:
        """With the stretch under way added."""
        if self.activity is None or self.since is None or now <= self.since:
            return self
        seconds = int((now - self.since).total_seconds())
        return self.replace(since=now, **{self.activity: getattr(self, self.activity) + seconds})
