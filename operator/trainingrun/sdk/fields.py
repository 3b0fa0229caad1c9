"""A spec as Python spells it, turned into a manifest's."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel

from trainingrun.api.base import Obj
from trainingrun.api.spec import Spec


def manifest_fields(fields: Obj, model: type[BaseModel] = Spec) -> Obj:
    """Renames only the API's own fields: the keys of parameters, labels and pod templates stay as they are."""
    known = {name.rstrip("_"): field for name, field in model.model_fields.items()}
    known |= {field.alias: field for field in model.model_fields.values() if field.alias}
    renamed = {}
    for name, value in fields.items():
        field = known.get(name)
        inner = next(_models(field.annotation), None) if field else None
        renamed[(field.alias if field else None) or name] = _within(value, inner)
    return renamed


def _within(value: Any, model: type[BaseModel] | None) -> Any:
    if isinstance(value, BaseModel):
        # A value that is written out wins over the namespace's default, even if it is the field's own.
        return value.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    if model and isinstance(value, list | tuple):
        return [_within(item, model) for item in value]
    return manifest_fields(value, model) if model and isinstance(value, dict) else value


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models(inner)
