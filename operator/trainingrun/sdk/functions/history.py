"""What a notebook or a script has run, and the assignments in it."""

import ast
import linecache
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

Scope = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def parsed(text: str) -> ast.Module:
    """A cell that did not compile defined nothing."""
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def own_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """In order, through `if` and `with` but not into functions and classes."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, Scope | ast.expr):
            yield from own_statements(child)


def targets(statement: ast.stmt) -> list[str]:
    """What it assigns or defines, as written: `x`, `CFG.lr`."""
    if isinstance(statement, Scope):
        return [statement.name]
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign) or statement.value is None:
        return []
    stored = (each for each in ast.walk(statement) if isinstance(getattr(each, "ctx", None), ast.Store))
    return [ast.unparse(each) for each in stored]


class History:
    def __init__(self, namespace: Mapping[str, Any]) -> None:
        # IPython keeps each cell that ran, as plain Python.
        self.cells: list[str] = namespace.get("_ih") or [
            "".join(linecache.getlines(namespace.get("__file__") or ""))
        ]

    @cached_property
    def last(self) -> dict[str, ast.stmt]:
        """The latest statement that set each target, oldest first."""
        found: dict[str, ast.stmt] = {}
        for cell in self.cells:
            for statement in own_statements(parsed(cell)):
                for target in targets(statement):
                    found.pop(target, None)
                    found[target] = statement
        return found

    def attributes_set(self, name: str) -> set[str]:
        """Those of `name` that were assigned since it was defined."""
        order = list(self.last)
        later = order[order.index(name) :] if name in order else order
        return {each.removeprefix(f"{name}.") for each in later if each.rpartition(".")[0] == name}
