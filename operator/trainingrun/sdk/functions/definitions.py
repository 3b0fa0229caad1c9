"""Finds the source of what a notebook or a script has defined, and the global names that it uses."""

import __future__

import ast
import inspect
import linecache
import symtable
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType

from trainingrun.sdk.functions.history import History, own_statements, parsed

_Statement = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Assign


@dataclass(frozen=True)
class Definition:
    name: str
    source: str
    lazy_annotations: bool

    @property
    def names_needed_at_once(self) -> list[str]:
        """By decorators, defaults, annotations, base classes and class bodies."""
        return sorted(set(_global_names(self._table, into_functions=False)))

    @property
    def names_needed(self) -> list[str]:
        return sorted(set(_global_names(self._table, into_functions=True)))

    @property
    def _table(self) -> symtable.SymbolTable:
        future = "from __future__ import annotations\n" * self.lazy_annotations
        return symtable.symtable(future + self.source, self.name, "exec")

    @property
    def statement(self) -> ast.stmt:
        return ast.parse(self.source).body[0]

    @property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(ast.parse(self.source)))


def _global_names(table: symtable.SymbolTable, into_functions: bool) -> Iterator[str]:
    top = table.get_type() == "module"
    for symbol in table.get_symbols():
        # A function called `top` makes symtable call all of its own names global.
        if symbol.is_referenced() and (top or (symbol.is_global() and not symbol.is_assigned())):
            if not symbol.is_parameter():
                yield symbol.get_name()
        elif symbol.is_declared_global():
            yield symbol.get_name()
    for child in table.get_children():
        if into_functions or child.get_type() != "function" or child.get_name().endswith(("comp", "genexpr")):
            yield from _global_names(child, into_functions)


def code_of(value: object) -> CodeType | None:
    """A function's own, under its decorators; for a class, that of a method written in its body."""
    if inspect.isclass(value):
        methods = (
            code_of(getattr(each, "__func__", each))
            for each in vars(value).values()
            if not inspect.isclass(each)
        )
        written = (code for code in methods if code and code.co_qualname.startswith(f"{value.__qualname__}."))
        return next((code for code in written if not code.co_filename.startswith("<string")), None)
    inner = inspect.unwrap(value) if callable(value) else None
    return inner.__code__ if inspect.isfunction(inner) else None


def find_definition(name: str, value: object, history: History) -> Definition | None:
    """`name` is the one by which the notebook or the script knows the value."""
    code = code_of(value)
    lazy = bool(code and code.co_flags & __future__.annotations.compiler_flag)
    if code:
        text = "".join(linecache.getlines(code.co_filename))
        wanted = name if code.co_name == "<lambda>" else getattr(value, "__name__", name)
        # A decorator's wrapper has another name, and the function that it wraps is elsewhere.
        is_wrapper = "<locals>" in code.co_qualname and wanted != name and not inspect.isclass(value)
        for node in [] if is_wrapper else _statements(text, wanted):
            if _first_line(node) <= code.co_firstlineno <= (node.end_lineno or 0):
                return Definition(wanted, _source(text, node), lazy)
    wanted = value.__name__ if inspect.isclass(value) else name
    nested = inspect.isclass(value) and value.__qualname__ != value.__name__
    for text in reversed(history.cells):
        for node in reversed(_statements(text, wanted, nested)):
            if isinstance(node, ast.ClassDef) or getattr(node, "decorator_list", None):
                return Definition(wanted, _source(text, node), lazy)
    return None


def _statements(text: str, name: str, nested: bool = True) -> list[_Statement]:
    nodes = ast.walk(parsed(text)) if nested else own_statements(parsed(text))
    found: list[_Statement] = []
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found += [node] * (node.name == name)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
            found += [node] * ([getattr(each, "id", None) for each in node.targets] == [name])
    return sorted(found, key=_first_line)


def _first_line(node: _Statement) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _source(text: str, node: _Statement) -> str:
    if node.col_offset:
        # Removing the indentation would change the text inside triple quotes.
        return ast.unparse(node) + "\n"
    return "\n".join(text.split("\n")[_first_line(node) - 1 : node.end_lineno]) + "\n"
