"""What the status keeps so that the next attempt does better than the last."""

from pydantic import AwareDatetime

from trainingrun.api.base import Record


class AvoidedNode(Record):
    name: str
    """The node."""
    message: str
    """What happened there."""
    until: AwareDatetime
    """When attempts may use it again."""


class Resizing(Record):
    nodes: int | None = None
    """The most nodes that the next attempt asks for, if fewer than `spec.nodes`."""
    probing_since: AwareDatetime | None = None
    """Set while placeholder pods show whether there is room for more."""
    probed: AwareDatetime | None = None
    """When they last did."""
    room: int = 0
    """How many of them found a node then."""
