"""The init container: checks storage, restores the checkpoint, and downloads code and inputs."""

import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from trainingrun.agent.checkpoint.catalog import Catalog
from trainingrun.agent.checkpoint.messages import ARRIVAL_FOLDER
from trainingrun.agent.checkpoint.restore import Ledger, restore
from trainingrun.agent.outputs import Outputs
from trainingrun.agent.preparation import preparation
from trainingrun.agent.report import Report, explain
from trainingrun.agent.sources import pins
from trainingrun.agent.trainer import install_supervisor
from trainingrun.api.agent_plan import PREPARATION_FILE, AgentPlan, SourcePlan, is_commit
from trainingrun.api.hub import HubAddress, is_hub_uri
from trainingrun.storage.access import open_storage
from trainingrun.storage.errors import RetryPolicy, TransferError
from trainingrun.storage.files import empty
from trainingrun.storage.store import ObjectStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folders:
    inputs: Mapping[str, Path]
    state: Path | None = None
    checkpoints: Path | None = None
    code: Path | None = None
    config_map: Path | None = None


@dataclass
class _Fetched:
    ledger: Ledger = field(default_factory=Ledger)
    commits: pins.Commits = field(default_factory=pins.Commits)
    code_warning: str | None = None


def fetch(plan: AgentPlan, replica: str, folders: Folders, report: Report, patience: RetryPolicy) -> int:
    try:
        fetched = _fetch(plan, replica, folders, patience)
    except TransferError as error:
        log.error("%s", error)
        report.failure(str(error))
        return 1
    index = fetched.ledger.index
    restored = index.title if index and index.path is not None else None
    stored = index.created_at if index and restored else None
    report.success(restored, fetched.ledger.remark, fetched.code_warning, fetched.commits.by_field(), stored)
    return 0


def _fetch(plan: AgentPlan, replica: str, folders: Folders, patience: RetryPolicy) -> _Fetched:
    storage, fetched = None, _Fetched()
    if plan.storage and folders.state and folders.checkpoints:
        with _about("storage"):
            store, prefix = storage = open_storage(plan.storage, patience)
            store.check_bucket()
            install_supervisor(folders.state)
            Outputs(store, prefix, plan, replica).reopen()
        with _about("checkpoint"):
            fetched.ledger = _restore(
                Catalog(store, prefix), plan, replica, folders.checkpoints, folders.state
            )
    # Folders are emptied, because the kubelet runs init containers again if it has to rebuild the pod's sandbox.
    if folders.code:
        with _about("code"):
            empty(folders.code)
            if folders.config_map:
                _copy_config_map(folders.config_map, folders.code)
            elif plan.code and plan.code.git_ref:
                fetched.commits.code, fetched.code_warning = _clone(
                    plan.code, plan.code.git_ref, storage, folders.code, patience
                )
            elif plan.code:
                _download(plan.code, plan, folders.code, patience)
    for source in plan.inputs:
        with _about(f"input {source.name}"):
            empty(folders.inputs[source.name])
            if is_hub_uri(source.uri):
                commit = fetched.commits.inputs[source.name] = _hub_commit(source, storage, patience)
                source = replace(source, uri=HubAddress.parse(source.uri).at(commit))
            shown = _download(source, plan, folders.inputs[source.name], patience)
            log.info("Downloaded the input %s from %s.", source.name, shown)
    if folders.state:
        with _about("storage"):
            fetched.commits.save(folders.state)
    return fetched


def _restore(catalog: Catalog, plan: AgentPlan, replica: str, folder: Path, state: Path) -> Ledger:
    # So that missing rights show before training.
    catalog.store.write(f"{catalog.base}{ARRIVAL_FOLDER}{replica}", b"")
    ledger = restore(catalog, folder, plan.checkpoint.restore)
    ledger.save(state)
    path = ledger.index.path if ledger.index else None
    script = preparation(plan.links, path, plan.checkpoint.resume_args)
    (state / PREPARATION_FILE).write_bytes(os.fsencode(script))
    if replica == plan.leader:
        catalog.discard_leftovers(plan.attempt)
        return replace(ledger, complaint=catalog.complaint())
    return ledger


@contextlib.contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise TransferError(f"{subject}: {explain(error)}") from error


def _download(source: SourcePlan, plan: AgentPlan, folder: Path, patience: RetryPolicy) -> str:
    """Returns the address, fit for a log."""
    # These and git's modules are a third of the agent's start, which every recovery waits for.
    from trainingrun.agent.sources import download, web

    download.download(source, plan.storage, folder, patience)
    return web.shown(source.uri)


def _copy_config_map(mounted: Path, folder: Path) -> None:
    """A copy, because the mount is read-only, and changes when the ConfigMap is edited."""
    for path in mounted.iterdir():
        if not path.name.startswith(".."):
            shutil.copyfile(path, folder / path.name)
            (folder / path.name).chmod(0o777)


def _clone(
    code: SourcePlan, ref: str, storage: tuple[ObjectStore, str] | None, folder: Path, patience: RetryPolicy
) -> tuple[str, str | None]:
    """Returns the commit, and any warning."""
    from trainingrun.agent.sources import git
    from trainingrun.agent.sources.git_access import GitAccess

    # The root is read-only, so the SSH key lies in the code's volume until the checkout is done.
    with tempfile.TemporaryDirectory(dir=folder, prefix=".trainingrun-") as scratch:
        access = GitAccess(code.uri, code.secret, Path(scratch))
        repository = git.Repository(code.uri, access, folder, patience)
        if is_commit(ref):
            commit = ref.lower()
        elif storage:
            commit = pins.pinned(storage, pins.CODE_PIN, lambda: repository.resolve(ref))
        else:
            raise TransferError(
                f"The ref {ref!r} can move between pods. Give a full commit id, or set `storage`."
            )
        if warning := repository.check_out(commit, code):
            log.warning("%s", warning)
    return commit, warning


def _hub_commit(source: SourcePlan, storage: tuple[ObjectStore, str] | None, patience: RetryPolicy) -> str:
    """Without storage there is one pod, and the operator hands its commit to later attempts."""
    # Importing the hub's library takes a second, which other runs are spared.
    from trainingrun.agent.sources.hub import HubRepository

    if not (address := HubAddress.parse(source.uri)).can_move:
        return address.revision.lower()
    resolve = HubRepository(source, patience).resolve
    return pins.pinned(storage, pins.INPUT_PINS + source.name, resolve) if storage else resolve()
