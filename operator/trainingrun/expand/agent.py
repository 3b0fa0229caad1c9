"""The agent's containers."""

from trainingrun.api.base import Obj
from trainingrun.expand.attempt import Attempt, Replica


def attach(pod: Obj, attempt: Attempt, replica: Replica) -> None:
    """Called before the podTemplate is merged."""


def finish(pod: Obj) -> None:
    """Called after it."""
