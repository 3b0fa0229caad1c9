"""What a script does under `if __name__ == "__main__":`, which a pod that imports it leaves out."""

import ast
import re
from collections.abc import Iterator

from trainingrun.sdk.functions.definitions import Definition
from trainingrun.sdk.functions.history import Scope, own_statements, targets


def _guards(script: ast.Module) -> list[ast.If]:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    return [node for node in script.body if isinstance(node, ast.If) and ast.unparse(node.test) in tests]


def runs_unguarded(text: str, line: int) -> bool:
    """Whether importing the script would run that line too."""
    return not any(
        node.lineno <= line <= (node.body[-1].end_lineno or 0) for node in _guards(ast.parse(text))
    )


def needs_what_main_sets(text: str, function: str) -> bool:
    """Whether the function, or a helper, reads a global that only the script's own run has set or changed."""
    script = ast.parse(text)
    defined = {each.name: each for each in script.body if isinstance(each, Scope)}
    read, waiting = set[str](), [function]
    while waiting:
        if (name := waiting.pop()) not in read:
            read.add(name)
            waiting += (
                Definition(name, ast.unparse(defined[name]), False).names_needed if name in defined else ()
            )
    changed = {name for guard in _guards(script) for name in _changed_by(guard)}
    for name, other in defined.items():
        if name not in read:
            symbols = Definition(name, ast.unparse(other), False).names_needed
            changed |= set(_changed_by(other)) & set(symbols)
    return not read.isdisjoint(changed)


def _changed_by(block: ast.AST) -> Iterator[str]:
    for statement in own_statements(block):
        changes = targets(statement)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            changes = [alias.asname or alias.name for alias in statement.names]
        elif isinstance(statement, ast.For):
            changes = [each.id for each in ast.walk(statement.target) if isinstance(each, ast.Name)]
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            called, first = ast.unparse(statement.value.func), statement.value.args[:1]
            if called.endswith((".update", ".append", ".extend")):
                changes = [called]
            elif called == "setattr":
                changes = list(map(ast.unparse, first))
        yield from (re.split(r"\W", each)[0] for each in changes)
