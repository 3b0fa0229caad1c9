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


class Time(Record):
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

    @property
    def goodput(self) -> float | None:
        """None until something has been trained."""
        spent = self.starting - self.before_pods + self.training + self.lost + self.recovering
        return self.training / spent if self.training or self.lost else None
