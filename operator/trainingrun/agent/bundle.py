"""Packs a folder of code into an archive named for its content, and stores it once."""

import gzip
import hashlib
import os
import stat
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from trainingrun.agent.errors import AgentError, Patience
from trainingrun.agent.files import MAX_FILES, file_sha256, human_size
from trainingrun.agent.store import Access, Store, as_folder, split_uri
from trainingrun.agent.transfer import upload

IGNORE_FILES = (".gitignore", ".trainingrunignore")
MAX_BYTES = 1 << 30
# An ignore file can take any of these back with `!`.
_IGNORED = GitIgnoreSpec.from_lines([".git", "__pycache__/", ".venv/", ".env", ".ipynb_checkpoints/"])

# The folder that a set of patterns is relative to, and the patterns.
_Rules = Sequence[tuple[Path, GitIgnoreSpec]]


def upload_folder(folder: Path, storage_uri: str, endpoint: str | None, region: str | None) -> str:
    """Returns the archive's address, for `code.uri`. Keys come from AWS's own variables, files and roles."""
    bucket, prefix = split_uri(storage_uri)
    try:
        root = folder.resolve(strict=True)
        files = chosen_files(root)
        key = f"{as_folder(prefix)}_code/{content_hash(root, files)}.tar.gz"
        store = Store(bucket, Access(endpoint, region), Patience(15))
        if store.find(key) is None:
            store.check_bucket()
            with tempfile.TemporaryDirectory() as scratch:
                archive = Path(scratch, "code.tar.gz")
                _pack(root, files, archive)
                upload(store, archive, key)
    except OSError as error:
        raise AgentError(f"Cannot read {error.filename or folder}: {error.strerror}.") from error
    return store.uri(key)


def chosen_files(root: Path) -> list[Path]:
    files: list[Path] = []
    for path in _visit(root, root, [(root, _IGNORED), *_inherited_rules(root)]):
        files.append(path)
        if len(files) > MAX_FILES:
            raise AgentError(f"{root} holds over {MAX_FILES:,} files. Leave some out in .trainingrunignore.")
    if not files:
        raise AgentError(f"{root} holds no file that is not ignored. Check the folder and its ignore files.")
    sizes = {path: path.lstat().st_size for path in files}
    if (total := sum(sizes.values())) > MAX_BYTES:
        raise AgentError(
            f"{root} holds {human_size(total)}, over the limit of {human_size(MAX_BYTES)} for code. The "
            f"largest file is {max(sizes, key=sizes.__getitem__)}. List data in .trainingrunignore, "
            "and supply it through `inputs`."
        )
    return files


def content_hash(root: Path, files: Sequence[Path]) -> str:
    """Over names, bytes and the executable bit only, so a fresh clone has the same hash."""
    digest = hashlib.sha256()
    for path in files:
        content = f"link {_link(path)}" if path.is_symlink() else f"{_mode(path):o} {file_sha256(path)}"
        digest.update(os.fsencode(f"{path.relative_to(root)}\0{content}\0"))
    return digest.hexdigest()


def _visit(root: Path, folder: Path, outer: _Rules) -> Iterator[Path]:
    rules = [*outer, *_rules_in(folder)]
    for path in sorted(folder.iterdir()):
        mode = path.lstat().st_mode
        if _is_ignored(path, stat.S_ISDIR(mode), rules):
            continue
        if stat.S_ISDIR(mode):
            yield from _visit(root, path, rules)
        elif stat.S_ISLNK(mode) and not Path(os.path.realpath(path)).is_relative_to(root):
            raise AgentError(
                f"{path} is a link to something outside {root}. "
                "Replace it with a copy, or list it in .trainingrunignore."
            )
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            yield path


def _is_ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    for base, patterns in reversed(rules):
        verdict = patterns.check_file(path.relative_to(base).as_posix() + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False


def _rules_in(folder: Path) -> _Rules:
    rules = []
    for file in (folder / name for name in IGNORE_FILES):
        if file.is_file():
            try:
                lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
                rules.append((folder, GitIgnoreSpec.from_lines(lines)))
            except ValueError as error:
                raise AgentError(f"{file} has a pattern that cannot be read: {error}") from error
    return rules


def _inherited_rules(root: Path) -> _Rules:
    """As in git, the ignore files between the repository's top and this folder count too."""
    line = [root, *root.parents]
    top = next((depth for depth, folder in enumerate(line) if (folder / ".git").exists()), 0)
    rules = [rule for folder in reversed(line[1 : top + 1]) for rule in _rules_in(folder)]
    # Naming an ignored folder, such as build/, is asking for it.
    return [] if _is_ignored(root, True, rules) else rules


def _pack(root: Path, files: Sequence[Path], archive: Path) -> None:
    with gzip.GzipFile(archive, "wb", 6, mtime=0) as stream, tarfile.open(fileobj=stream, mode="w") as tar:
        for path in files:
            entry = tarfile.TarInfo(path.relative_to(root).as_posix())
            if path.is_symlink():
                entry.type, entry.linkname = tarfile.SYMTYPE, _link(path)
                tar.addfile(entry)
                continue
            entry.size, entry.mode = path.stat().st_size, _mode(path)
            with path.open("rb") as content:
                tar.addfile(entry, content)


def _link(path: Path) -> str:
    return os.path.relpath(os.path.realpath(path), path.parent)


def _mode(path: Path) -> int:
    return 0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644
