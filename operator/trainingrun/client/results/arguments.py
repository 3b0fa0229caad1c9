"""A run's parameters, with the arguments of a submitted function that `spec.parameters` cannot hold."""

import json
from collections.abc import Mapping
from contextlib import suppress

from trainingrun.api.base import Obj

# The file that calls the function. Its arguments are the function's name, and its own as JSON.
ENTRY_POINT = "_trainingrun_call.py"


def submitted_arguments(spec: Obj) -> Obj:
    with suppress(ValueError, LookupError, RecursionError):
        if spec["command"][-1] == ENTRY_POINT and isinstance(given := json.loads(spec["args"][1]), dict):
            return given
    return {}


def as_submitted(spec: Obj, parameters: Mapping[str, object]) -> Obj:
    """The cluster stores 1.0 as 1, and the function is given a float again."""
    given = submitted_arguments(spec)
    return {
        name: float(value) if type(value) is int and type(given.get(name)) is float else value
        for name, value in parameters.items()
    }
