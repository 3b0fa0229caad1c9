"""How a live function or class differs from what its source would make if it ran now."""

import ast
import dataclasses
import enum
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from trainingrun.sdk.errors import CannotTravel
from trainingrun.sdk.functions.definitions import Definition, code_of
from trainingrun.sdk.functions.history import History, own_statements, targets
from trainingrun.sdk.functions.literals import is_literal

_HARMLESS = {"int", "float", "str", "bool", "len", "min", "max", "round", "tuple", "list", "dict", "Path"}
_UNKNOWN = object()


def refuse_if_stale(
    name: str, value: object, definition: Definition, scope: Mapping[str, Any], history: History
) -> None:
    node = definition.statement
    if _was_wrapped(name, value, definition, scope, history):
        raise CannotTravel(
            f"{name} was wrapped after it was defined, and only its definition would travel. "
            "Write the decorator above it, with @."
        )
    if len(getattr(value, "registry", None) or ()) > 1 and hasattr(value, "dispatch"):
        raise CannotTravel(f"What is registered with {name} would not travel. Move it all to a module.")
    for expression, live in _values_taken(node, value):
        has_names = any(isinstance(each, ast.Name) for each in ast.walk(expression))
        if has_names and _differs(live, _evaluated(expression, scope)):
            raise CannotTravel(
                f"{ast.unparse(expression)} has changed since {definition.name} was defined with it. "
                f"Run the cell that defines {definition.name} again."
            )


def changed_attributes(
    value: object, definition: Definition, scope: Mapping[str, Any], history: History
) -> dict[str, object]:
    """Those that must be assigned after the definition, such as by `CFG.lr = 0.5`."""
    node, members = definition.statement, dict(getattr(value, "__dict__", {}))
    body = own_statements(node) if isinstance(node, ast.ClassDef) else ()
    written = {target: statement for statement in body for target in targets(statement)}
    assigned = history.attributes_set(definition.name)

    def is_changed(name: str, live: object) -> bool:
        if name in assigned:
            return True
        if name.startswith("__") and not inspect.isfunction(live):
            return False
        if is_literal(live):
            if name not in written:
                # A metaclass or a decorator makes members of its own.
                return not name.startswith("_") and type(value).__module__ in ("builtins", "abc")
            return _differs(live, _evaluated(getattr(written[name], "value", None), {**scope, **members}))
        if not (inspect.isfunction(live) and isinstance(node, ast.ClassDef)):
            return False
        beside = (code := code_of(live)) and code.co_qualname == code.co_name
        return (
            bool(beside)
            and live.__module__ == scope["__name__"]
            and not isinstance(written.get(name), ast.Assign)
        )

    return {name: live for name, live in members.items() if is_changed(name, live)}


def _was_wrapped(
    name: str, value: object, definition: Definition, scope: Mapping[str, Any], history: History
) -> bool:
    if inspect.isclass(value):
        return False
    if not getattr(definition.statement, "decorator_list", None):
        return hasattr(value, "__wrapped__")
    last = history.last.get(name)
    rebound = isinstance(last, ast.Assign) and isinstance(last.value, ast.Call)
    original = scope.get(definition.name)
    inside = original is not value and _unwrapped(original) is _unwrapped(value)
    return inside or (rebound and definition.statement.col_offset == 0 and name == definition.name)


def _unwrapped(value: Any) -> Any:
    return inspect.unwrap(value) if callable(value) else value


def _values_taken(node: ast.AST, value: Any) -> Iterator[tuple[ast.expr, object]]:
    """The defaults and base classes in the source, each with what it gave when the definition ran."""
    if isinstance(node, ast.Assign):
        node = node.value
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        function = _unwrapped(getattr(value, "__func__", value))
        if inspect.isfunction(function) and function.__code__.co_name == getattr(node, "name", "<lambda>"):
            yield from zip(node.args.defaults, function.__defaults__ or (), strict=False)
            for argument, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
                if default:
                    yield default, (function.__kwdefaults__ or {}).get(argument.arg)
    elif isinstance(node, ast.ClassDef) and inspect.isclass(value):
        yield from zip(node.bases, value.__bases__, strict=False)
        fixed = _fixed_members(value)
        for statement in node.body:
            for target in targets(statement):
                if isinstance(statement, ast.Assign | ast.AnnAssign):
                    if statement.value and target in fixed:
                        yield statement.value, fixed[target]
                else:
                    yield from _values_taken(statement, vars(value).get(target))


def _fixed_members(kind: type) -> dict[str, object]:
    """Those that an assignment to the class would not change."""
    if dataclasses.is_dataclass(kind):
        return {field.name: field.default for field in dataclasses.fields(kind)}
    if issubclass(kind, enum.Enum):
        return {name: member.value for name, member in kind.__members__.items()}
    return dict(getattr(kind, "_field_defaults", {}))


def _evaluated(expression: ast.expr | None, scope: Mapping[str, Any]) -> object:
    """Only if that calls none of the user's code."""
    if expression is None:
        return _UNKNOWN
    calls = {ast.unparse(each.func) for each in ast.walk(expression) if isinstance(each, ast.Call)}
    if calls <= _HARMLESS:
        with suppress(Exception):
            return eval(ast.unparse(expression), dict(scope))
    return _UNKNOWN


def _differs(then: object, now: object) -> bool:
    if then is now:
        return False
    if is_literal(then) and is_literal(now):
        return repr(then) != repr(now) and (then != now or type(then) is not type(now))
    # Another definition of the same name, or of another.
    defined = all(inspect.isclass(each) or inspect.isfunction(each) for each in (then, now))
    return defined and getattr(now, "__name__", "") != "<lambda>"
