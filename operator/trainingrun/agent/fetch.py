"""The init container: checks storage, restores the checkpoint, and downloads code and inputs."""

import contextlib
import logging
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from trainingrun.agent import git, sources, web
from trainingrun.agent.access import keys_of, open_storage
from trainingrun.agent.checkpoints import Checkpoints
from trainingrun.agent.errors import AgentError, Patience
from trainingrun.agent.report import Report, explain
from trainingrun.agent.store import Store
from trainingrun.agent.trainer import install_supervisor
from trainingrun.api.agent_plan import RECORD_FILE, Plan, SourcePlan, is_commit

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folders:
    inputs: Mapping[str, Path]
    state: Path | None = None
    checkpoints: Path | None = None
    code: Path | None = None
    config_map: Path | None = None


def fetch(plan: Plan, replica: str, folders: Folders, report: Report, patience: Patience) -> int:
    try:
        _fetch(plan, replica, folders, patience)
    except AgentError as error:
        log.error("%s", error)
        report.failure(str(error))
        return 1
    report.success()
    return 0


def _fetch(plan: Plan, replica: str, folders: Folders, patience: Patience) -> None:
    storage = None
    if plan.storage and folders.state and folders.checkpoints:
        with _about("storage"):
            store, prefix = storage = open_storage(plan.storage, patience)
            store.check_bucket()
            install_supervisor(folders.state)
            if plan.attempt > 1 and replica == plan.leader and store.find(prefix + RECORD_FILE):
                # An attempt is made only after the one before has come to nothing.
                store.delete(prefix + RECORD_FILE)
            checkpoints = Checkpoints(store, prefix, replica, folders.checkpoints, folders.state)
            checkpoints.restore([plan.leader, *plan.peers], plan.attempt)
    if folders.code:
        with _about("code"):
            _empty(folders.code)
            if folders.config_map:
                _copy_config_map(folders.config_map, folders.code)
            elif plan.code and plan.code.git_ref:
                commit = _clone(plan.code, plan.code.git_ref, storage, folders.code, patience)
                if folders.state:
                    (folders.state / git.PIN_FILE).write_text(commit)
            elif plan.code:
                sources.download(plan.code, plan.storage, folders.code, patience)
    for source in plan.inputs:
        with _about(f"input {source.name}"):
            _empty(folders.inputs[source.name])
            sources.download(source, plan.storage, folders.inputs[source.name], patience)
            log.info("Downloaded the input %s from %s.", source.name, web.shown(source.uri))


@contextlib.contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AgentError(f"{subject}: {explain(error)}") from error


def _empty(folder: Path) -> None:
    """The kubelet runs init containers again if it has to rebuild the pod's sandbox."""
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def _copy_config_map(mounted: Path, folder: Path) -> None:
    """A copy, because the mount is read-only, and changes when the ConfigMap is edited."""
    for path in mounted.iterdir():
        if not path.name.startswith(".."):
            shutil.copyfile(path, folder / path.name)
            (folder / path.name).chmod(0o777)


def _clone(
    code: SourcePlan, ref: str, storage: tuple[Store, str] | None, folder: Path, patience: Patience
) -> str:
    login = (
        web.authorization(keys_of(code.secret), code.secret.name, "x-access-token") if code.secret else None
    )
    repository = git.Repository(code.uri, login, folder, patience)
    if is_commit(ref):
        commit = ref.lower()
    elif storage:
        commit = repository.pinned(ref, *storage)
    else:
        raise AgentError(f"The ref {ref!r} can move between pods. Give a full commit id, or set `storage`.")
    repository.check_out(commit)
    return commit
