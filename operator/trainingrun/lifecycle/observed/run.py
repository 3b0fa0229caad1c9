"""A TrainingRun as it is stored, and as it reads with defaults applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from pydantic import ValidationError

from trainingrun.api.base import Obj
from trainingrun.api.defaults import with_defaults
from trainingrun.api.errors import InvalidSpec, parse
from trainingrun.api.hashes import Hashes, spec_hashes
from trainingrun.api.merge import tidy
from trainingrun.api.names import ANNOTATION_RECEIPT, LABEL_PARENT, LABEL_PARENT_UID
from trainingrun.api.spec import Policy, Spec, field_names
from trainingrun.api.status import Status
from trainingrun.lifecycle.observed.pod import moment

_POLICY = field_names(Policy)


class UnreadableStatus(Exception):
    """Somebody else wrote the status. Starting afresh could train twice, so the run is left alone."""


@dataclass(frozen=True)
class Run:
    namespace: str
    name: str
    uid: str
    generation: int
    raw_spec: Obj
    status: Status
    created: datetime | None = None
    annotations: Mapping[str, str] = field(default_factory=dict)
    finalizers: Sequence[str] = ()
    # When its deletion was asked for.
    deleting: datetime | None = None
    # Whether it is a step or a trial.
    child: bool = False
    # The first UID of its parent, as its label says.
    parent_uid: str | None = None
    # Lowest first; or why they cannot be read.
    defaults: Sequence[Obj] | InvalidSpec = ()

    @classmethod
    def from_json(cls, body: Obj, defaults: Sequence[Obj] | InvalidSpec = ()) -> "Run":
        metadata = body["metadata"]
        try:
            status = Status.model_validate(body.get("status") or {})
        except ValidationError as error:
            raise UnreadableStatus(f"status.{'.'.join(map(str, error.errors()[0]['loc']))}") from None
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            generation=metadata["generation"],
            raw_spec=body.get("spec") or {},
            status=status,
            created=moment(metadata.get("creationTimestamp")),
            annotations=metadata.get("annotations") or {},
            finalizers=metadata.get("finalizers") or (),
            deleting=moment(metadata.get("deletionTimestamp")),
            child=LABEL_PARENT in (metadata.get("labels") or {}),
            parent_uid=(metadata.get("labels") or {}).get(LABEL_PARENT_UID),
            defaults=defaults,
        )

    @property
    def receipt(self) -> str | None:
        return self.annotations.get(ANNOTATION_RECEIPT)

    @cached_property
    def hashes(self) -> Hashes:
        try:
            return spec_hashes(tidy(self.raw_spec))
        except InvalidSpec:
            return Hashes("invalid", "invalid")

    @cached_property
    def spec(self) -> Spec | InvalidSpec:
        try:
            return parse(Spec, self._with_defaults(self.raw_spec))
        except InvalidSpec as invalid:
            return invalid

    @cached_property
    def policy(self) -> Policy | InvalidSpec:
        """Apart from the spec, so that a bad edit elsewhere leaves a running attempt its limits."""
        try:
            own = {name: value for name, value in self.raw_spec.items() if name in _POLICY}
            return parse(Policy, {k: v for k, v in self._with_defaults(own).items() if k in _POLICY})
        except InvalidSpec as invalid:
            return invalid

    def _with_defaults(self, raw: Obj) -> Obj:
        if isinstance(self.defaults, InvalidSpec):
            raise InvalidSpec(self.defaults.faults)
        return with_defaults(raw, self.defaults, self.child)
