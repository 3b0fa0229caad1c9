"""Calls a function that was submitted from Python, and stores what it returns.

A copy of this file travels with the function. It runs on the image's Python, 3.8 or later, where trainingrun
may not be installed. Its bytes are part of what a run trains: after any edit here, a named run that is
submitted again starts a new revision.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import json
import os
import sys
import types
from typing import Any

RETURN_FILE = "trainingrun-return.json"
MAX_RETURN_BYTES = 16 << 20


def arguments(function: Any, submitted: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
    """A sweep, an earlier step or an edit changes `parameters`. But there 1.0 has become 1."""
    accepted = inspect.signature(function).parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in accepted.values())
    changed = {name: value for name, value in parameters.items() if submitted.get(name) != value}
    for name, value in changed.items():
        declared = (accepted[name].annotation, type(accepted[name].default)) if name in accepted else ()
        if type(value) is int and any(
            kind in (float, "float") for kind in (type(submitted.get(name)), *declared)
        ):
            changed[name] = float(value)
    return {name: value for name, value in {**submitted, **changed}.items() if takes_any or name in accepted}


def leads() -> bool:
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    if task := config.get("task"):
        role = next((name for name in ("chief", "master") if name in config.get("cluster", {})), "worker")
        return bool(task["type"] == role and int(task["index"]) == 0)
    return os.environ.get("RANK", "0") == os.environ.get("LOCAL_RANK", "0") == "0"


def as_json(value: Any) -> str:
    """A value that cannot be stored must not fail the run, which would cost its model."""
    try:
        text = json.dumps({"value": value}, default=_as_list)
        if len(text) > MAX_RETURN_BYTES:
            raise ValueError(f"it is larger than {MAX_RETURN_BYTES >> 20} MiB")
    except (TypeError, ValueError, RecursionError) as error:
        problem = f"What the function returned is not kept: {error}. Write it to $TRAININGRUN_OUTPUT_DIR."
        print(problem, file=sys.stderr)
        return json.dumps({"error": problem})
    return text


def _as_list(value: Any) -> Any:
    """For NumPy's and PyTorch's numbers and arrays."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} is not JSON")
    return value.tolist()


def _stand_in_for_the_client() -> None:
    """The function's file is likely to import the client, for the lines that submitted it."""

    class ClientMissing(Exception):
        def __init__(self, *_: object, **__: object) -> None:
            raise ImportError("trainingrun is not installed in this image")

    if importlib.util.find_spec("trainingrun") is None:
        module = sys.modules["trainingrun"] = types.ModuleType("trainingrun")
        for name in (
            *("Client", "RunHandle", "ScheduleHandle", "TrainingResult"),
            *("CannotTravel", "RunFailed", "TrainingRunError", "WaitTimedOut"),
        ):
            setattr(module, name, ClientMissing)


def main(target: str, submitted: str) -> None:
    folder, module, name = target.rsplit(":", 2)
    sys.path.insert(0, os.path.abspath(folder))
    _stand_in_for_the_client()
    function: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    # So that the function's own argument parser, if it has one, finds nothing.
    del sys.argv[1:]
    parameters = json.loads(os.environ.get("TRAININGRUN_PARAMETERS", "{}"))
    value = function(**arguments(function, json.loads(submitted), parameters))
    if inspect.iscoroutine(value):
        import asyncio

        value = asyncio.run(value)
    if value is not None and leads():
        with open(os.path.join(os.environ["TRAININGRUN_OUTPUT_DIR"], RETURN_FILE), "w") as file:
            file.write(as_json(value))


if __name__ == "__main__":
    # Lightning starts this file again for each device, without the arguments that `main` removes.
    call = json.loads(os.environ.setdefault("TRAININGRUN_CALL", json.dumps(sys.argv[1:3])))
    main(*call)
