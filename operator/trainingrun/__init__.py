"""TrainingRun: a Kubernetes operator that trains a model from one short manifest.

The names of the Python client are imported on first use, so that commands and pods do not pay for them.
"""

import importlib

__version__ = "0.1.0"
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

# Type checkers know this by its name, and importing `typing` would take longer than all the rest.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from trainingrun.sdk import (
        CannotTravel,
        Client,
        RunFailed,
        RunHandle,
        ScheduleHandle,
        TrainingResult,
        TrainingRunError,
        WaitTimedOut,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("trainingrun.sdk"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
