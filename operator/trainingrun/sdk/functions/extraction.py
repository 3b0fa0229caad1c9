"""Writes a module that holds a function which cannot be imported, with the helpers, imports and constants it uses."""

import ast
import builtins
import inspect
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from trainingrun.sdk.errors import CannotTravel
from trainingrun.sdk.functions.definitions import Definition, find_definition
from trainingrun.sdk.functions.history import History
from trainingrun.sdk.functions.later_changes import changed_attributes, refuse_if_stale
from trainingrun.sdk.functions.literals import is_literal, literal

MAX_CONSTANT_BYTES = 1 << 20
_ABOUT_THIS_MACHINE = re.compile(r"\b(environ|getenv|getpass|is_available|device_count|cpu_count)\b")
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
        self._history = History(self._namespace)
        self._define(self.name, function)

    @property
    def source(self) -> str:
        future = ["from __future__ import annotations"] * any(each.lazy_annotations for each in self._body)
        head = sorted(set(self._head), key=lambda line: (not line.startswith(("import ", "from ")), line))
        parts = ["\n".join([*future, *head]) + "\n", *(each.source for each in self._body)]
        return "\n\n".join(parts).lstrip()

    def _define(self, name: str, value: object) -> None:
        if (definition := find_definition(name, value, self._history)) is None:
            raise CannotTravel(
                f"The source of {name} cannot be found. Write it with `def` or `class`, in a file or in a "
                "notebook cell that does not begin with %%."
            )
        scope = {**self._namespace, **_enclosed(value)}
        refuse_if_stale(name, value, definition, scope, self._history)
        if self._bound.setdefault(definition.name, value) is not value:
            raise CannotTravel(
                f"Two different things are called {definition.name}, as one was defined again. "
                f"Run the cell that makes {name} again."
            )
        self._bound[name] = value
        for each in definition.names_needed_at_once:
            self._bind(each, scope, definition)
        self._body.append(definition)
        for attribute, live in changed_attributes(value, definition, scope, self._history).items():
            self._assign(f"{definition.name}.{attribute}", live)
        if name != definition.name:
            self._body.append(Definition(name, f"{name} = {definition.name}\n", False))
        for each in definition.names_needed:
            self._bind(each, scope, definition)
        for node in definition.nodes:
            if isinstance(node, ast.Import):
                self.imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                self.imported.add(node.module)

    def _assign(self, target: str, value: object) -> None:
        try:
            self._body.append(Definition(target, f"{target} = {literal(value)}\n", False))
        except TypeError as error:
            raise CannotTravel(
                f"{target} was set later, to {error}, which cannot travel. Set it where it is defined."
            ) from None

    def _bind(self, name: str, scope: Mapping[str, Any], user: Definition) -> None:
        if name in _ONLY_IN_IPYTHON and not _is_own(scope.get(name), self._namespace):
            raise CannotTravel(
                f"{user.name} uses {name}, or a % or ! command, which only a notebook has. Use print or subprocess."
            )
        if name in _IN_EVERY_MODULE or _is_builtin(name, scope):
            return
        if name not in scope:
            if any(isinstance(node, ast.Global) and name in node.names for node in user.nodes):
                return
            raise CannotTravel(
                f"{user.name} uses {name}, which is not defined. Run the cell that defines it."
            )
        value = scope[name]
        if name in self._bound and not _is_same(self._bound[name], value):
            raise CannotTravel(f"Two different things that {self.name} uses are called {name}. Rename one.")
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
        self._bound[name] = value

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
            text = literal(value)
        except TypeError as error:
            raise CannotTravel(
                f"{user.name} uses {name}, which holds {error} and cannot travel. {fix}"
            ) from None
        if len(text) > MAX_CONSTANT_BYTES:
            raise CannotTravel(f"{user.name} uses {name}, which is over 1 MiB as text. {fix}")
        made = getattr(self._history.last.get(name), "value", None)
        if made and (found := _ABOUT_THIS_MACHINE.search(ast.unparse(made))):
            warnings.warn(
                f"{name} was made here with {found[0]}, and its value is stored with the code as plain text. "
                f"For the pod's own, make it inside {user.name}; for a token, use `credentials`.",
                stacklevel=1,
            )
        return text


def _is_builtin(name: str, scope: Mapping[str, Any]) -> bool:
    """IPython puts a wrapper of `open` among the user's names."""
    if not hasattr(builtins, name):
        return False
    return name not in scope or getattr(scope[name], "__wrapped__", None) is getattr(builtins, name)


def _is_same(one: object, other: object) -> bool:
    return one is other or (is_literal(one) and is_literal(other) and literal(one) == literal(other))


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
