"""Answers each line of standard input with one of standard output, and ends when its input does."""

import json
import os
import sys

from trainingrun.api.sweep import Sweep
from trainingrun.api.sweep_status import SweepStatus

_NO_OPTUNA = "the operator lacks {name}. Ask the administrator to install trainingrun[bayesian] in its image."


def _answer(line: str) -> dict[str, object]:
    try:
        from trainingrun.tuning.tpe import suggest
    except ModuleNotFoundError as error:
        return {"error": _NO_OPTUNA.format(name=error.name)}
    request = json.loads(line)
    sweep, status = Sweep.model_validate(request["sweep"]), SweepStatus.model_validate(request["status"])
    return {"points": suggest(sweep, status, request["count"])}


if __name__ == "__main__":
    # On a shared core, the operator's reconciles come first.
    os.nice(10)
    for line in sys.stdin:
        print(json.dumps(_answer(line)), flush=True)
