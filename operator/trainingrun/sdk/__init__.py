"""The Python client that users import as `trainingrun.Client`. It is built on client/, as the command line is."""

from trainingrun.errors import TrainingRunError
from trainingrun.sdk.client import Client
from trainingrun.sdk.errors import CannotTravel, RunFailed, WaitTimedOut
from trainingrun.sdk.result import TrainingResult
from trainingrun.sdk.run import RunHandle
from trainingrun.sdk.schedule import ScheduleHandle

__all__ = [
    "CannotTravel",
    "Client",
    "RunFailed",
    "RunHandle",
    "ScheduleHandle",
    "TrainingResult",
    "TrainingRunError",
    "WaitTimedOut",
]
