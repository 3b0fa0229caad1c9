"""The fields of a spec that make its pods call a function with JSON arguments."""

import inspect
import json
import math
from collections.abc import Callable, Collection
from typing import Any

from trainingrun.api.base import Obj
from trainingrun.api.merge import MAX_DEPTH
from trainingrun.client.results.arguments import ENTRY_POINT
from trainingrun.errors import InvalidManifest
from trainingrun.sdk.errors import CannotTravel
from trainingrun.sdk.functions.packaging import PackagedFunction

# Linux takes 128 KiB for one argument.
MAX_ARGUMENT_BYTES = 60_000
_LARGEST_WHOLE = 2**53


def plain(value: Any, where: str, depth: int = 0) -> Any:
    """A copy that is JSON. Tuples and NumPy's numbers are taken, and nothing else changes its type."""
    if depth > MAX_DEPTH:
        raise CannotTravel(f"{where[:80]} is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(value, dict):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise CannotTravel(f"{where} has the key {odd[0]!r}, and JSON's keys are strings.")
        return {key: plain(item, f"{where}[{key!r}]", depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, f"{where}[{at}]", depth + 1) for at, item in enumerate(value)]
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        raise CannotTravel(f"{where} is {value}, which JSON does not have. Pass None, or a string.")
    if value is None or isinstance(value, str | int | float):
        return value
    raise CannotTravel(
        f"{where} is a {type(value).__name__}, which is not JSON. Pass strings, numbers, lists and dicts; "
        "for data, give the run an input."
    )


def is_parameter(value: object) -> bool:
    """Whether `spec.parameters` can hold it, where sweeps vary it and MLflow shows it."""
    if isinstance(value, list):
        return all(not isinstance(item, list) and is_parameter(item) for item in value)
    if isinstance(value, str):
        return "\0" not in value
    return isinstance(value, int | float) and abs(value) < _LARGEST_WHOLE


def swept_arguments(sweep: object) -> Obj:
    """The names that a sweep varies. Those whose values are floats have 0.0, which tells the pods so."""
    listed = sweep.get("parameters") if isinstance(sweep, dict) else None
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        if sweep is not None:
            raise InvalidManifest(
                "sweep.parameters must be a list, such as [{'name': 'lr', 'values': [0.1, 0.01]}]."
            )
        return {}

    def has_floats(parameter: Obj) -> bool:
        if isinstance(values := plain(parameter.get("values"), "sweep.parameters"), list):
            return all(isinstance(value, float) for value in values)
        return parameter.get("type") != "Integer"

    return {str(each.get("name", "")): 0.0 if has_floats(each) else None for each in listed}


def check_arguments(
    function: Callable[..., object], own: Collection[str], inherited: Collection[str], more_may_come: bool
) -> None:
    """A step is given only those of the `inherited` parameters that it takes."""
    signature = inspect.signature(function)
    given = dict.fromkeys([*own, *(name for name in inherited if name in signature.parameters)])
    try:
        (signature.bind_partial if more_may_come else signature.bind)(**given)
    except TypeError as error:
        name = getattr(function, "__name__", "The function")
        raise CannotTravel(f"{name}{signature} cannot be called with these `parameters`: {error}.") from None


def call_fields(function: PackagedFunction, arguments: Obj, processes: object) -> Obj:
    # Kubernetes would replace $(NAME) and $$.
    text = json.dumps(arguments, sort_keys=True).replace("$", r"\u0024")
    if len(text) > MAX_ARGUMENT_BYTES:
        raise CannotTravel(
            f"The `parameters` of {function.name} are {len(text):,} bytes as JSON, over the limit of "
            f"{MAX_ARGUMENT_BYTES:,}. Put them in a file beside it, or give the run an input."
        )
    launcher = ["python", "-u"] if processes == 1 else ["torchrun"]
    return {"command": [*launcher, ENTRY_POINT], "args": [function.target, text], "parameterStyle": "None"}
