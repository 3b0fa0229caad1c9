"""Decides which files travel with a function, and by which name its pods import it."""

import importlib.metadata
import importlib.util
import inspect
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from trainingrun.client.code.code_archive import IGNORE_FILES, chosen_files
from trainingrun.client.results.arguments import ENTRY_POINT
from trainingrun.sdk.errors import CannotTravel
from trainingrun.sdk.functions import entry_point
from trainingrun.sdk.functions.extraction import ExtractedModule
from trainingrun.sdk.functions.main_guard import needs_what_main_sets, runs_unguarded
from trainingrun.storage.errors import TransferError

EXTRACTED = "_trainingrun_function"


@dataclass(frozen=True)
class PackagedFunction:
    name: str
    # `FOLDER:MODULE:NAME`, with the folder to import from.
    target: str
    root: Path
    files: list[Path]
    # The source of the module that was written for it.
    extracted: str | None = None

    def write_to(self, folder: Path) -> None:
        for path in self.files:
            copy = folder / path.relative_to(self.root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink():
                copy.symlink_to(os.path.relpath(path.resolve(), path.parent))
            else:
                shutil.copy(path, copy)
        shutil.copyfile(entry_point.__file__, folder / ENTRY_POINT)
        if self.extracted:
            (folder / f"{EXTRACTED}.py").write_text(self.extracted, encoding="utf-8")


def package(function: Callable[..., object], code: Path | None) -> PackagedFunction:
    """`code` is the folder that the user named. Reads files, and writes none."""
    inner = inspect.unwrap(function)
    if not inspect.isfunction(inner):
        raise CannotTravel(
            f"A {type(function).__name__} cannot travel. Submit a plain function, with its arguments in `parameters`."
        )
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise CannotTravel(f"{inner.__name__} has `yield`, so calling it would train nothing. Use `return`.")
    if code and not code.is_dir():
        raise CannotTravel(f"code={str(code)!r} is not a folder.")
    module = sys.modules.get(inner.__module__)
    if module and (name := _import_name(module, function, inner.__qualname__)):
        if module.__name__ == "__main__" and needs_what_main_sets(inspect.getsource(module), inner.__name__):
            return _extracted(function, code or Path(str(module.__file__)).parent)
        return _with_its_folder(module, name, inner.__qualname__, code)
    return _extracted(function, code)


def _import_name(module: ModuleType, function: Callable[..., object], qualified: str) -> str | None:
    """The name under which importing the module yields the function, and does not submit it again."""
    found: Any = module
    for part in qualified.split("."):
        found = getattr(found, part, None)
    file = getattr(module, "__file__", None) or ""
    if found is not function or not file.endswith(".py") or "_ih" in vars(module):
        return None
    if module.__name__ != "__main__":
        return module.__name__
    text = inspect.getsource(module)
    top = (
        each
        for each in inspect.stack(0)
        if each.frame.f_globals is vars(module) and each.function == "<module>"
    )
    defined_at = inspect.unwrap(function).__code__.co_firstlineno
    if any(runs_unguarded(text, each.lineno) for each in top) or not runs_unguarded(text, defined_at):
        return None
    name = module.__spec__.name if module.__spec__ else Path(file).stem
    return None if name == "__main__" or "." in Path(file).stem else name


def _with_its_folder(module: ModuleType, name: str, function: str, code: Path | None) -> PackagedFunction:
    file = Path(str(module.__file__)).resolve()
    home = file.parents[name.count(".") + (file.stem == "__init__")]
    short = function.rpartition(".")[2]
    if _is_installed(file):
        root = (code or Path()).resolve()
        return PackagedFunction(short, f".:{name}:{function}", root, _files(root) if code else [])
    root = (code or home).resolve()
    if not home.is_relative_to(root):
        raise CannotTravel(
            f"{function} is in {file}, which is not importable from code={str(code)!r}. Name {home}."
        )
    files = _files(root)
    if file not in files:
        raise CannotTravel(
            f"{function} is in {file}, which an ignore file leaves out. Add `!{file.name}` to it."
        )
    used = {
        each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", None)
        for each in vars(module).values()
        if isinstance(each, ModuleType) or inspect.isfunction(each) or inspect.isclass(each)
    }
    _check_local_modules(
        function, _local_modules(each for each in used if each and each != "__main__"), home, files
    )
    return PackagedFunction(short, f"{home.relative_to(root)}:{name}:{function}", root, files)


def _extracted(function: Callable[..., object], code: Path | None) -> PackagedFunction:
    module = ExtractedModule(function)
    script = inspect.unwrap(function).__globals__.get("__file__")
    root = (code or (Path(script).parent if script else Path())).resolve()
    local = _local_modules(module.imported)
    # A notebook's folder is often the whole home, so it travels only if something in it is imported.
    files = _files(root) if code or any(path.is_relative_to(root) for path in local.values()) else []
    _check_local_modules(module.name, local, root, files)
    return PackagedFunction(module.name, f".:{EXTRACTED}:{module.name}", root, files, module.source)


def _files(root: Path) -> list[Path]:
    try:
        files = chosen_files(root)
    except TransferError as error:
        raise CannotTravel(str(error)) from error
    # A notebook changes whenever it is saved, which must not count as new code.
    return [path for path in files if path.suffix != ".ipynb" and path.name not in IGNORE_FILES]


def _local_modules(names: Iterable[str]) -> dict[str, Path]:
    """The top-level modules among these that no package installed, with where each is."""
    found = {}
    for name in sorted({each.partition(".")[0] for each in names} - {"trainingrun"}):
        try:
            spec = importlib.util.find_spec(name)
        except ValueError:  # made at run time, by some library
            continue
        places = (
            [*(spec.submodule_search_locations or ()), *[spec.origin] * spec.has_location] if spec else []
        )
        if places and not _is_installed(path := Path(str(places[0])).resolve()):
            found[name] = path
    return found


def _check_local_modules(function: str, modules: dict[str, Path], home: Path, files: list[Path]) -> None:
    for name, path in modules.items():
        if path.parent == home:
            if not any(file.is_relative_to(path) for file in files):
                raise CannotTravel(
                    f"{function} uses the module {name}, which an ignore file leaves out: {path}."
                )
        # An editable install, which the image may have too.
        elif not any(importlib.metadata.distributions(name=name)):
            raise CannotTravel(
                f"{function} uses the module {name}, which is in {path.parent} and would not be found. Move it to "
                f"{home}, or install it as a package, here and in the image."
            )


def _is_installed(path: Path) -> bool:
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    return path.is_relative_to(standard) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
