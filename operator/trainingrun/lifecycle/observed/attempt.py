"""The live attempt's job and pods, picked out from all that the run owns."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainingrun.api.hashes import digest
from trainingrun.lifecycle.observed.job import Job
from trainingrun.lifecycle.observed.pod import Pod


@dataclass(frozen=True)
class LiveAttempt:
    # The job that the status names, if it exists.
    job: Job | None
    # One for each replica, where the engine can make two.
    pods: Sequence[Pod]
    duplicates: Sequence[Pod]
    # The leading pod, and the same once its trainer has exited with 0.
    leader: Pod | None
    trained_leader: Pod | None
    # The pods whose failure or loss can end the attempt.
    troubled: Sequence[Pod]

    @property
    def pods_digest(self) -> str:
        if self.job and self.job.engine.quirks.makes_jobs:
            # Such a pod is replaced only with its Job, and may have a duplicate.
            return digest(sorted(f"{pod.job_uid}/{pod.index}" for pod in self.pods), 8)
        return digest(sorted(pod.uid for pod in self.pods), 8)
