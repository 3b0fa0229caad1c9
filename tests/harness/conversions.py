"""For the tests of `trainingrun convert`."""

import copy
from collections.abc import Iterator
from typing import Any

from harness.kube import Object
from trainingrun.api.errors import InvalidSpec
from trainingrun.convert.run import convert
from trainingrun.expand import offline


def converted(*documents: Object) -> tuple[Object, str]:
    """The spec that the first document becomes, which must be valid, and the notes as text."""
    run, notes, _ = convert(documents[0], documents)
    offline.render(run)
    return run["spec"], "\n".join(map(str, notes))


def outcomes_of_wrong_types(*documents: Object) -> set[str]:
    """Converts the first document once for each wrong value in each field of all. Any other exception escapes."""
    outcomes = set()
    for *parents, key in _places(list(documents)):
        if not parents or (len(parents), key) == (1, "kind"):
            continue
        for wrong in (None, "text", 1.5, True, [], [[]], {}, {"a": []}):
            holder = broken = copy.deepcopy(list(documents))
            for parent in parents:
                holder = holder[parent]
            holder[key] = wrong
            try:
                outcomes.add(convert(broken[0], broken).run["kind"])
            except InvalidSpec:
                outcomes.add("refused")
    return outcomes


def _places(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from _places(item, (*path, key))
