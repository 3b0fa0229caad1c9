"""What the views of a run and of a schedule have in common."""

from dataclasses import dataclass

from trainingrun.api.base import Obj


@dataclass(frozen=True)
class ObjectView:
    body: Obj

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"]["namespace"])

    @property
    def uid(self) -> str:
        return str(self.body["metadata"]["uid"])

    @property
    def spec(self) -> Obj:
        return dict(self.body.get("spec", {}))
