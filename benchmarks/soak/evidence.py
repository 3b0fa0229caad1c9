"""What the driver recorded in a soak, and what the servers hold at its end."""

from dataclasses import dataclass
from functools import cached_property

from soak.kubelet import AttemptRecord, Preemption
from soak.schedules import Timetable
from soak.workload import Submission
from trainingrun.api import names
from trainingrun.sandbox.kube import Object


@dataclass
class Evidence:
    submitted: list[Submission]
    attempts: dict[str, dict[int, AttemptRecord]]
    preemptions: dict[str, Preemption]
    # Every phase and reason that each run has been seen to end with.
    endings: dict[str, set[tuple[str, str]]]
    runs: dict[str, Object]
    jobs: list[Object]
    pods: list[Object]
    workloads: list[Object]
    quotas: list[Object]
    # TrainingRuntimes, Services and ConfigMaps.
    accessories: list[Object]
    mlflow_runs: list[Object]
    versions: list[Object]
    aliases: dict[str, list[Object] | None]
    # By run: the file that its trainer wrote, as S3 has it under a complete run.json.
    outputs: dict[str, str | None]
    timetables: list[Timetable]
    schedules: dict[str, Object]
    # Every run as it was last seen, by UID, also those that were pruned or deleted.
    seen: dict[str, Object]

    @cached_property
    def leaves(self) -> dict[str, Object]:
        return {name: run for name, run in self.runs.items() if not run["spec"].keys() & {"steps", "sweep"}}

    @cached_property
    def challenges(self) -> dict[str, str]:
        """By run: the model whose champion it challenges."""
        wishes = {run["metadata"]["name"]: run["spec"].get("register", {}) for run in self.seen.values()}
        return {name: register["name"] for name, register in wishes.items() if "ifBetter" in register}

    def children(self, parent: str) -> list[str]:
        labels = {name: run["metadata"].get("labels", {}) for name, run in self.runs.items()}
        return [name for name in labels if labels[name].get(names.LABEL_PARENT) == parent]

    def history(self, name: str) -> list[AttemptRecord]:
        return list(self.trained(name).values())

    def trained(self, name: str) -> dict[int, AttemptRecord]:
        """By number, less the attempts of which only half a gang started."""
        return {number: each for number, each in sorted(self.attempts.get(name, {}).items()) if each.ending}

    def result(self, parent: str) -> AttemptRecord | None:
        """The attempt whose model stands for a run."""
        names_ = (
            [name for name in self.children(parent) if "-join" in name] or self.children(parent) or [parent]
        )
        last = [attempt for name in names_ for attempt in self.history(name)[-1:]]
        return max(last, key=lambda attempt: attempt.accuracy, default=None)


def status_of(run: Object) -> Object:
    return run.get("status", {})
