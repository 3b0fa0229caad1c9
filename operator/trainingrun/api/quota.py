"""What the status says of a run that needs room in a ResourceQuota."""

from typing import Literal

from pydantic import AwareDatetime

from trainingrun.api.base import Record


class QuotaClaim(Record):
    since: AwareDatetime
    """The run's age, which decides its turn."""
    state: Literal["Waiting", "Starting", "Lapsed"]
    """`Starting` keeps the room while its pods are being made. `Lapsed` keeps none, because they did not come."""
    needs: dict[str, dict[str, str]] = {}
    """What all of its pods take together, by quota and resource."""
    extra: dict[str, dict[str, str]] = {}
    """What a refusal showed each pod to take beyond its spec, as under a LimitRange."""
    refusals: int = 0
    """How often it gave its pods back."""
    first_refused: AwareDatetime | None = None
    """When the first of those attempts began, from which `startTimeout` counts."""
    until: AwareDatetime | None = None
    """When the pause after a refusal ends, or when `Starting` lapses."""
