"""A Kueue Workload, reduced to why its job waits and why it was taken back."""

import re
from dataclasses import dataclass
from datetime import datetime

from trainingrun.api.base import Obj
from trainingrun.lifecycle.observed.pod import Cause, moment

KIND = "Workload"
LABEL_JOB_UID = "kueue.x-k8s.io/job-uid"

_PREEMPTOR = re.compile(r"Preempted to accommodate a workload \(UID: ([^,)]+)")


@dataclass(frozen=True, slots=True)
class Workload:
    name: str
    active: bool = True
    # Since when it is admitted.
    admitted: datetime | None = None
    # Why it has no quota.
    waiting: Cause | None = None
    # The admission checks that have not passed.
    checks: tuple[str, ...] = ()
    evictions: int = 0
    # The latest. After the next admission only its message is left.
    eviction: Cause | None = None
    # Who preempted it, in words, if that is known and may be told.
    preemptor: str | None = None

    @property
    def preemptor_uid(self) -> str | None:
        said = _PREEMPTOR.search(self.eviction.message) if self.eviction else None
        return said[1] if said else None


def workload_from_json(body: Obj) -> Workload:
    status = body.get("status") or {}
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    admitted, reserved, evicted = (
        conditions.get(name, {}) for name in ("Admitted", "QuotaReserved", "Evicted")
    )
    counts = (each["count"] for each in (status.get("schedulingStats") or {}).get("evictions") or ())
    runs = admitted.get("status") == "True" and evicted.get("status") != "True"
    return Workload(
        name=body["metadata"]["name"],
        active=(body.get("spec") or {}).get("active") is not False,
        admitted=moment(admitted.get("lastTransitionTime")) if runs else None,
        waiting=_cause(reserved) if reserved.get("status") == "False" else None,
        checks=tuple(
            each["name"] for each in status.get("admissionChecks") or () if each["state"] != "Ready"
        ),
        evictions=sum(counts) or int(bool(evicted)),
        eviction=_cause(evicted) if evicted else None,
    )


def _cause(condition: Obj) -> Cause:
    return Cause(
        condition.get("reason", ""), condition.get("message", "")[:1000].removeprefix("Previously: ")
    )
