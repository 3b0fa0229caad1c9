"""Plain values as Python source."""

import math
from pathlib import PurePath
from typing import Any

_MAX_DEPTH = 32


def literal(value: Any, depth: int = 0) -> str:
    """Raises TypeError, with the part that has no source."""
    if depth > _MAX_DEPTH:
        raise TypeError(f"more than {_MAX_DEPTH} levels")
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or kind in (bool, int, float, str, bytes, range):
        return repr(value)
    if isinstance(value, PurePath):
        return f"__import__('pathlib').Path({str(value)!r})"
    if kind.__module__ == "numpy" and kind.__name__.startswith(("bool", "int", "uint", "float")):
        return f"__import__('numpy').dtype({value.dtype.name!r}).type({literal(value.item(), depth + 1)})"
    if kind is dict:
        pairs = (f"{literal(key, depth + 1)}: {literal(item, depth + 1)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if kind in (list, tuple, set, frozenset):
        items = [literal(each, depth + 1) for each in value]
        listed = f"[{', '.join(items if kind in (list, tuple) else sorted(items))}]"
        return listed if kind is list else f"{kind.__name__}({listed})"
    raise TypeError(f"a {kind.__name__}")


def is_literal(value: object) -> bool:
    try:
        literal(value)
    except TypeError:
        return False
    return True
