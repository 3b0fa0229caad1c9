"""A pod's time on its node, and its duplicates: the pods that the Job controller made for the same index."""

import asyncio
from dataclasses import dataclass, field

from trainingrun.sandbox.kube import Object

_FAILURES_BEFORE = "batch.kubernetes.io/job-index-failure-count"


@dataclass(eq=False)
class Life:
    # Shared by the duplicates, in the order in which they were seen.
    family: list["Life"] = field(default_factory=list)
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    over: asyncio.Event = field(default_factory=asyncio.Event)
    # Whether it came to its planned ending, and was not stopped before.
    finished: bool = False

    @property
    def is_second(self) -> bool:
        return bool(self.family) and self is not self.family[0]

    @property
    def has_heir(self) -> bool:
        return any(not each.stop.is_set() for each in self.family if each is not self)

    async def outlast_duplicates(self) -> None:
        """Until it is told to stop or is the one that was kept, as in any training of more than seconds."""
        for duplicate in (each for each in self.family if each is not self):
            waits = [asyncio.create_task(each.stop.wait()) for each in (self, duplicate)]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for wait in waits:
                wait.cancel()
            if self.stop.is_set():
                return
            await duplicate.over.wait()


def may_be_duplicate(pod: Object) -> bool:
    """A pod that replaces a failed one is none: whether that happens is up to the operator's Job."""
    return pod["metadata"].get("annotations", {}).get(_FAILURES_BEFORE) == "0"


def duplicate_of(pod: Object) -> Object:
    kept = ("labels", "annotations", "ownerReferences", "finalizers")
    metadata = {key: pod["metadata"][key] for key in kept} | {"name": f"{pod['metadata']['name']}-duplicate"}
    return {"metadata": metadata, "spec": pod["spec"]}
