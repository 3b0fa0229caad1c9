"""A ResourceQuota, reduced to its amounts and to which pods it counts."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from trainingrun.api.base import Obj, quantity


@dataclass(frozen=True)
class Quota:
    name: str
    hard: Mapping[str, Decimal]
    used: Mapping[str, Decimal]
    # As in `scopeSelector.matchExpressions`. A pod must match all.
    scopes: tuple[Obj, ...] = ()


def quota_from_json(body: Obj) -> Quota:
    """Admission goes by the status, which trails an edit of the spec."""
    spec, status = body.get("spec") or {}, body.get("status") or {}
    named = ({"scopeName": name, "operator": "Exists"} for name in spec.get("scopes") or ())
    return Quota(
        name=body["metadata"]["name"],
        hard=amounts(status.get("hard") or spec.get("hard")),
        used=amounts(status.get("used")),
        scopes=(*named, *((spec.get("scopeSelector") or {}).get("matchExpressions") or ())),
    )


def amounts(texts: object) -> dict[str, Decimal]:
    """What is no quantity is left for the API server to refuse."""
    found = {}
    for name, text in texts.items() if isinstance(texts, dict) else ():
        with contextlib.suppress(ValueError):
            found[name] = quantity(str(text))
    return found
