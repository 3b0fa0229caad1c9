"""Stores a pod's checkpoint folder as it changes, and restores the next attempt's from all pods' copies.

    checkpoints/<replica>.json                the index: the only thing a restore believes
    checkpoints/<replica>/<batch>/<path>      a file, never overwritten

The index is written after the files it lists, and replaced files are deleted after that. So wherever a pod
dies, the index names whole files that exist.
"""

import json
import logging
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from trainingrun.agent.errors import AgentError, Changed, Conflict, NotFound
from trainingrun.agent.files import MAX_FILES, checked, first_claims, human_size
from trainingrun.agent.parallel import each
from trainingrun.agent.settled import Survey, Version
from trainingrun.agent.store import WIDTH, Store, Stored
from trainingrun.agent.transfer import Download, download_all, upload_open
from trainingrun.api.agent_plan import CHECKPOINT_FOLDER

log = logging.getLogger(__name__)
INDEX_VERSION = 1
_RESTORE_TRIES = 5


class Entry(NamedTuple):
    key: str  # under checkpoints/
    size: int
    sha256: str


@dataclass
class Index:
    files: dict[str, Entry] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)

    def dump(self) -> bytes:
        files = {name: entry._asdict() for name, entry in sorted(self.files.items())}
        return json.dumps({"version": INDEX_VERSION, "files": files, "links": self.links}).encode()

    @classmethod
    def load(cls, content: bytes | str, source: str) -> Self:
        try:
            raw = json.loads(content)
            if raw["version"] != INDEX_VERSION:
                raise ValueError(f"version {raw['version']}")
            files = {checked(name, source): Entry(**entry) for name, entry in raw["files"].items()}
            return cls(files, {checked(name, source): str(target) for name, target in raw["links"].items()})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise AgentError(
                f"{source} is not a checkpoint index that this agent can read ({error!r}). "
                "Change `rerun` to train from the start."
            ) from error


@dataclass
class Ledger:
    """What the store holds for this pod. It is kept on disk, for the sidecar and for a restart of it."""

    index: Index = field(default_factory=Index)
    # Also of files restored from other replicas, which are theirs to store until this pod changes them.
    versions: dict[str, Version] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".tmp")
        draft.write_text(json.dumps({"index": self.index.dump().decode(), "versions": self.versions}))
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        raw = json.loads(path.read_text())
        return cls(Index.load(raw["index"], str(path)), {n: Version(*v) for n, v in raw["versions"].items()})


class Checkpoints:
    def __init__(self, store: Store, prefix: str, replica: str, folder: Path, state: Path) -> None:
        self._store = store
        self._base = prefix + CHECKPOINT_FOLDER
        self._replica = replica
        self._folder = folder
        self._ledger_file = ledger_file(state)

    def restore(self, order: list[str], attempt: int) -> None:
        """`order` says who wins a clash. Ends with a write, so that missing rights show before training."""
        ledger = Ledger()
        for tries_left in reversed(range(_RESTORE_TRIES if attempt > 1 else 0)):
            try:
                ledger = self._download(order)
                break
            except (NotFound, Conflict):
                # A replica that started sooner has replaced its checkpoint meanwhile.
                if not tries_left:
                    raise
        self._store.write(f"{self._base}{self._replica}.json", ledger.index.dump())
        ledger.save(self._ledger_file)
        if attempt > 1:
            self._discard_unfinished_batches(ledger.index)

    def store(self, ledger: Ledger, survey: Survey, attempt: int) -> Ledger:
        batch = f"{self._replica}/{attempt}-{secrets.token_hex(4)}/"
        names = list(survey.ready)
        entries = each(lambda name: self._upload(name, survey.ready[name], batch + name), names, WIDTH)
        fresh = {name: entry for name, entry in zip(names, entries, strict=True) if entry}
        files, links = {**ledger.index.files, **fresh}, ledger.index.links
        versions = {**ledger.versions, **{name: survey.ready[name] for name in fresh}}
        if len(fresh) == len(names) and not survey.unfinished and not survey.unreadable and survey.present:
            # An old checkpoint is forgotten only when what replaces it is stored in full.
            files = {name: entry for name, entry in files.items() if name in survey.present}
            versions = {name: version for name, version in versions.items() if name in survey.present}
            links = survey.links
        index = Index(files, links)
        if index != ledger.index:
            self._store.write(f"{self._base}{self._replica}.json", index.dump())
            replaced, ledger = ledger.index, Ledger(index, versions)
            ledger.save(self._ledger_file)
            if fresh:
                size = human_size(sum(entry.size for entry in fresh.values()))
                log.info(
                    "Stored %d checkpoint file(s), %s: %s", len(fresh), size, ", ".join(sorted(fresh)[:3])
                )
            self._discard((entry.key for entry in replaced.files.values()), index)
        return ledger

    def _upload(self, name: str, version: Version, key: str) -> Entry | None:
        """None if the file is no longer the one that was judged whole."""
        try:
            descriptor = os.open(self._folder / name, os.O_RDONLY | os.O_NOFOLLOW)
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            if Version.of(os.fstat(descriptor)) != version:
                return None
            content = upload_open(self._store, descriptor, self._base + key)
            if Version.of(os.fstat(descriptor)) != version:
                raise Changed(name)
        except Changed:
            self._discard([key], Index())
            return None
        finally:
            os.close(descriptor)
        return Entry(key, *content)

    def _download(self, order: list[str]) -> Ledger:
        keys = {f"{self._base}{replica}.json": replica for replica in order}
        listed = [item.key for item in self._store.list(self._base, 10 * MAX_FILES, shallow=True)]
        ranked = [key for key in keys if key in listed] + [key for key in listed if key not in keys]
        indexes = each(lambda key: Index.load(self._store.read(key), self._store.uri(key)), ranked, WIDTH)
        files = first_claims(index.files for index in indexes)
        download_all(
            self._store,
            [
                Download(Stored(self._base + entry.key, entry.size), self._folder / name, entry.sha256)
                for name, entry in files.items()
            ],
        )
        for name, target in first_claims(index.links for index in indexes).items():
            link = self._folder / name
            leads_to = Path(os.path.realpath(link.parent / target))
            if leads_to.is_relative_to(self._folder.resolve()) and leads_to.exists() and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)
        size = human_size(sum(entry.size for entry in files.values()))
        log.info("Restored %d checkpoint file(s), %s.", len(files), size)
        mine = dict(zip(ranked, indexes, strict=True)).get(f"{self._base}{self._replica}.json", Index())
        own = Index(
            {name: entry for name, entry in mine.files.items() if files.get(name) == entry}, mine.links
        )
        return Ledger(own, {name: Version.of((self._folder / name).stat()) for name in files})

    def _discard_unfinished_batches(self, index: Index) -> None:
        in_use = {entry.key.split("/")[1] for entry in index.files.values()}
        held = self._store.list(f"{self._base}{self._replica}/", 10 * MAX_FILES)
        keys = [item.key.removeprefix(self._base) for item in held]
        self._discard([key for key in keys if key.split("/")[1] not in in_use], index)

    def _discard(self, keys: Iterable[str], keep: Index) -> None:
        unused = sorted(set(keys) - {entry.key for entry in keep.files.values()})
        try:
            each(lambda key: self._store.delete(self._base + key), unused, WIDTH)
        except AgentError as error:
            log.warning("Old checkpoint files stay in storage: %s", error)


def ledger_file(state: Path) -> Path:
    return state / "checkpoints.json"
