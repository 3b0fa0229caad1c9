"""What the Python client raises besides the errors of client/. All are a TrainingRunError."""

from trainingrun.client.children import failure_of
from trainingrun.client.runs import RunView
from trainingrun.client.text import printable
from trainingrun.errors import TrainingRunError


class CannotTravel(TrainingRunError):
    """A function, something that it uses, or an argument cannot be sent. Nothing has been submitted."""


class WaitTimedOut(TrainingRunError, TimeoutError):
    """The run goes on."""


class RunFailed(TrainingRunError):
    def __init__(self, name: str, reason: str, diagnosis: str, remote_traceback: str | None) -> None:
        super().__init__(name, reason, diagnosis, remote_traceback)
        self.name, self.reason, self.diagnosis = name, reason, diagnosis
        # Of the rank that failed first; if it has none, the end of its log.
        self.remote_traceback = remote_traceback

    @classmethod
    def of(cls, run: RunView) -> "RunFailed":
        """For a pipeline or a sweep, `with_children` must have read its children."""
        failure = failure_of(run)[1]
        stacks = [f"{group.ranks}:\n{group.stack}" for group in failure.stacks] if failure else []
        evidence = "\n".join(stacks) or (failure.log_tail if failure else None)
        return cls(run.name, run.status.reason or "", run.explanation, evidence)

    def __str__(self) -> str:
        evidence = f"\n\n{self.remote_traceback}" if self.remote_traceback else ""
        return printable(f"{self.name} failed ({self.reason}): {self.diagnosis}{evidence}")
