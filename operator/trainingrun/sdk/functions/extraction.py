"""Writes a module that holds a function which cannot be imported, with the helpers, imports and constants it uses."""

import ast
import builtins
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from pathlib import PurePath
from types import ModuleType
from typing import Any

from trainingrun.sdk.errors import CannotTravel
from trainingrun.sdk.functions.definitions import Definition, find_definition

MAX_CONSTANT_BYTES = 1 << 20
_MAX_DEPTH = 32
_ONLY_IN_IPYTHON = ("get_ipython", "display")
_IN_EVERY_MODULE = ("__name__", "__file__", "__doc__", "__class__", "__annotations__")


class ExtractedModule:
    def __init__(self, function: Callable[..., object]) -> None:
        inner = inspect.unwrap(function)
        self._namespace: Mapping[str, Any] = inner.__globals__
        known_as = (name for name, value in self._namespace.items() if value is function and name[0] != "_")
        plain = inner.__name__.isidentifier() and "<locals>" not in inner.__qualname__
        self.name: str = inner.__name__ if plain else next(known_as, inner.__name__)
        # The modules that it imports, at its top or inside a function.
        self.imported: set[str] = set()
        self._head: list[str] = []
        self._body: list[Definition] = []
        self._bound: dict[str, object] = {}
        self._define(self.name, function)

    @property
    def source(self) -> str:
        future = ["from __future__ import annotations"] * any(each.lazy_annotations for each in self._body)
        head = sorted(set(self._head), key=lambda line: (not line.startswith(("import ", "from ")), line))
        parts = ["\n".join([*future, *head]) + "\n", *(each.source for each in self._body)]
        return "\n\n".join(parts).lstrip()

    def _define(self, name: str, value: object) -> None:
        if (definition := find_definition(name, value, self._namespace)) is None:
            raise CannotTravel(
                f"The source of {name} cannot be found. Write it with `def` or `class`, in a file or a notebook cell."
            )
        if self._bound.setdefault(definition.name, value) is not value:
            raise CannotTravel(
                f"Two different things are called {definition.name}, as one was defined again. "
                f"Run the cell that makes {name} again."
            )
        self._bound[name] = value
        scope = {**self._namespace, **_enclosed(value)}
        for each in definition.names_needed_at_once:
            self._bind(each, scope, definition)
        self._body.append(definition)
        if name != definition.name:
            self._body.append(Definition(name, f"{name} = {definition.name}\n", False))
        for each in definition.names_needed:
            self._bind(each, scope, definition)
        for node in definition.nodes:
            if isinstance(node, ast.Import):
                self.imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                self.imported.add(node.module)

    def _bind(self, name: str, scope: Mapping[str, Any], user: Definition) -> None:
        if name in _ONLY_IN_IPYTHON and not _is_own(scope.get(name), self._namespace):
            raise CannotTravel(
                f"{user.name} uses {name}, or a % or ! command, which only a notebook has. Use print or subprocess."
            )
        if name in _IN_EVERY_MODULE or (name not in scope and hasattr(builtins, name)):
            return
        if name not in scope:
            if any(isinstance(node, ast.Global) and name in node.names for node in user.nodes):
                return
            raise CannotTravel(
                f"{user.name} uses {name}, which is not defined. Run the cell that defines it."
            )
        value = scope[name]
        if isinstance(value, ModuleType):
            self._import_module(name, value, user)
        elif name in self._bound:
            return
        elif _is_own(value, self._namespace):
            self._define(name, value)
        elif origin := _origin(name, value):
            self.imported.add(origin[0])
            self._head.append(f"from {origin[0]} import {origin[1]}" + f" as {name}" * (name != origin[1]))
        else:
            self._head.append(f"{name} = {self._constant(name, value, user)}")

    def _import_module(self, name: str, module: ModuleType, user: Definition) -> None:
        self.imported.add(module.__name__)
        self._head.append(f"import {module.__name__}" + f" as {name}" * (name != module.__name__))
        # `import a.b` binds only `a`, which does not bring `a.b` along.
        for node in user.nodes:
            if isinstance(node, ast.Attribute) and (dotted := ast.unparse(node)).startswith(f"{name}."):
                inner = module.__name__ + dotted.removeprefix(name)
                if getattr(sys.modules.get(inner), "__name__", None) == inner:
                    self._head.append(
                        f"import {inner}" if name == module.__name__ else f"__import__({inner!r})"
                    )

    def _constant(self, name: str, value: object, user: Definition) -> str:
        fix = f"Make it inside {user.name}, pass it in `parameters`, or give the run an input."
        try:
            text = self._literal(value, 0)
        except TypeError as error:
            raise CannotTravel(
                f"{user.name} uses {name}, which holds {error} and cannot travel. {fix}"
            ) from None
        if len(text) > MAX_CONSTANT_BYTES:
            raise CannotTravel(f"{user.name} uses {name}, which is over 1 MiB as text. {fix}")
        return text

    def _literal(self, value: Any, depth: int) -> str:
        if depth > _MAX_DEPTH:
            raise TypeError(f"more than {_MAX_DEPTH} levels")
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, str, bytes, range):
            return repr(value)
        if isinstance(value, PurePath):
            return f"__import__('pathlib').Path({str(value)!r})"
        if kind is dict:
            pairs = (
                f"{self._literal(k, depth + 1)}: {self._literal(v, depth + 1)}" for k, v in value.items()
            )
            return f"{{{', '.join(pairs)}}}"
        if kind in (list, tuple, set, frozenset):
            items = [self._literal(each, depth + 1) for each in value]
            listed = f"[{', '.join(items if kind in (list, tuple) else sorted(items))}]"
            return listed if kind is list else f"{kind.__name__}({listed})"
        raise TypeError(f"a {kind.__name__}")


def _is_own(value: object, namespace: Mapping[str, Any]) -> bool:
    """Whether it is a function or a class that was written beside the one that is submitted."""
    inner = inspect.unwrap(value) if callable(value) else value
    written = inspect.isfunction(inner) or inspect.isclass(inner)
    return written and getattr(inner, "__module__", None) == namespace.get("__name__")


def _enclosed(value: object) -> Mapping[str, Any]:
    """The variables that a nested function takes from the one around it. They become globals."""
    inner = inspect.unwrap(value) if callable(value) else value
    return inspect.getclosurevars(inner).nonlocals if inspect.isfunction(inner) else {}


def _origin(name: str, value: object) -> tuple[str, str] | None:
    """The module and the name by which an object can be imported."""
    for home in (getattr(value, "__module__", None), type(value).__module__):
        if not isinstance(home, str) or home == "__main__":
            continue
        parts = home.split(".")
        # The shortest path is the public one, which is the likeliest to be the same in another version.
        for module in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
            for attribute in (getattr(value, "__name__", None), name):
                members = getattr(sys.modules.get(module), "__dict__", {})
                if isinstance(attribute, str) and attribute in members and members[attribute] is value:
                    return module, attribute
    return None
