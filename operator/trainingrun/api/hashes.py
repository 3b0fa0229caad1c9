"""Fingerprints of a stored spec. They decide whether a run trains again, so they must never change.

They are taken over the raw JSON, not over the models, so that a new field or a new default leaves
every stored hash as it is.
"""

import hashlib
import json
from typing import Any, NamedTuple

from trainingrun.api.base import Obj
from trainingrun.api.spec import Runtime, Trained, field_names

VERSION = "v1"

TRAINED = field_names(Trained)
RUNTIME = field_names(Runtime)
# Maps whose keys are the user's own words, even one that reads "secretName".
_VERBATIM = ("parameters", "files")
STEP_FIELDS = ("name", "after", "when", "reuse")
# The other fields of a sweep only say how many trials run, and which one wins.
_SWEPT = ("strategy", "parameters", "seed")
# Of those, the ones whose edit can give a sweep that has ended another result.
_SEARCH = ("maxTrials", "maxFailedTrials", "objective")


def digest(value: Any, length: int = 16) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]


class Hashes(NamedTuple):
    spec_hash: str
    runtime_hash: str


def spec_hashes(spec: Obj) -> Hashes:
    """The hash of what is trained, and that of how it runs. `spec` has been through `tidy`."""
    runtime = {name: value for name, value in spec.items() if name in RUNTIME and value not in ([], {})}
    trained = {name: value for name, value in spec.items() if name in TRAINED}
    moved: list[Any] = []
    if isinstance(roles := trained.get("roles"), list):
        trained["roles"] = [rest for role in roles if (rest := _split_role(role, moved))]
    trained = _split_secrets({name: value for name, value in trained.items() if value not in ([], {})}, moved)
    if isinstance(sweep := spec.get("sweep"), dict):
        trained["sweep"] = {name: sweep[name] for name in _SWEPT if name in sweep}
    if isinstance(steps := spec.get("steps"), list) and steps:
        parts = [(step, *spec_hashes(step)) for step in steps if isinstance(step, dict)]
        trained["steps"] = [[*(step.get(name) for name in STEP_FIELDS), what] for step, what, _ in parts]
        moved += [how for _, _, how in parts]
        trained |= _later_fields(spec, [step for step, _, _ in parts])
    return Hashes(f"{VERSION}-{digest(trained)}", f"{VERSION}-{digest([runtime, moved])}")


def _later_fields(pipeline: Obj, steps: list[Obj]) -> Obj:
    """Only those that are set, so that a pipeline without them keeps the first release's hash."""
    files = {str(step.get("name")): step["codeFiles"] for step in steps if step.get("codeFiles")}
    tuning = {
        str(step.get("name")): found for step in steps if any(found := [search_hash(step), taking_hash(step)])
    }
    fields = {"codeFiles": files, "stepReruns": pipeline.get("stepReruns"), "tuning": tuning}
    return {name: value for name, value in fields.items() if value}


def search_hash(step: Obj) -> str | None:
    """A change is a new revision of the pipeline, in which the step keeps its trials."""
    sweep = step.get("sweep")
    return digest([sweep.get(name) for name in _SEARCH], 8) if isinstance(sweep, dict) else None


def taking_hash(step: Obj) -> str | None:
    """Of `parametersFrom`, with the names that the step keeps it from replacing."""
    sources, own = step.get("parametersFrom"), step.get("parameters")
    return digest([sources, sorted(own) if isinstance(own, dict) else []], 8) if sources else None


def _split_role(role: Any, moved: list[Any]) -> Any:
    if not isinstance(role, dict):
        return role
    if sizes := {name: role[name] for name in ("resources", "gpu") if name in role}:
        moved.append([role.get("name"), sizes])
    rest = {name: value for name, value in role.items() if name not in sizes}
    # An entry that only resizes pods which exist anyway trains nothing new.
    return None if rest in ({"name": "Leader"}, {"name": "Worker"}) else rest


def _split_secrets(value: Any, moved: list[Any]) -> Any:
    if isinstance(value, list):
        return [_split_secrets(item, moved) for item in value]
    if not isinstance(value, dict):
        return value
    if "secretName" in value:
        moved.append(value["secretName"])
    return {
        name: item if name in _VERBATIM else _split_secrets(item, moved)
        for name, item in sorted(value.items())
        if name != "secretName"
    }
