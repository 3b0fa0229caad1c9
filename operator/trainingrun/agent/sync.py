"""The sidecar: stores checkpoints while the trainer runs, and its output once it has ended.

The kubelet sends SIGTERM when the trainer's container has stopped, and SIGKILL when the grace period is over.
The exit code changes nothing in the pod's phase, so the termination message carries the outcome.
"""

import contextlib
import functools
import logging
import math
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from trainingrun.agent.checkpoint.catalog import Catalog
from trainingrun.agent.checkpoint.keeper import Keeper
from trainingrun.agent.checkpoint.layouts import checkpoints_among
from trainingrun.agent.checkpoint.member import Member
from trainingrun.agent.checkpoint.recorder import BLIND_SETTLE_SECONDS
from trainingrun.agent.checkpoint.restore import Ledger
from trainingrun.agent.file_watcher import Watcher
from trainingrun.agent.handed_on import read_parameters
from trainingrun.agent.outputs import FAILED, PEER_WAIT_SECONDS, STOPPED, Delivery, Outputs
from trainingrun.agent.report import Report, explain
from trainingrun.agent.sources.pins import Commits
from trainingrun.agent.trainer import Ending, Trainer
from trainingrun.api.agent_plan import PARAMETERS_FILE, READY_FILE, AgentPlan, StoragePlan
from trainingrun.storage.access import open_storage
from trainingrun.storage.errors import RetryPolicy, TransferError
from trainingrun.storage.files import walk
from trainingrun.storage.store import ObjectStore

log = logging.getLogger(__name__)
# How long a trainer has to outlive a write, and how long a first save has to be left alone.
SETTLE_SECONDS = 2.0
# With nothing at stake but a peer's short wait, a store that is away must not hold up the next attempt.
_WITHDRAW_SECONDS = 5.0


@dataclass(frozen=True)
class SidecarConfig:
    state: Path
    checkpoints: Path
    output: Path
    grace: float
    supervised: bool


class Sidecar:
    def __init__(
        self, plan: AgentPlan, storage: StoragePlan, replica: str, setting: SidecarConfig, report: Report
    ) -> None:
        self._plan = plan
        self._storage = storage
        self._replica = replica
        self._setting = setting
        self._report = report
        self._patience = RetryPolicy(math.inf)
        self._folder = setting.checkpoints.resolve()
        self._watcher = Watcher(self._folder)
        self._trainer = Trainer(setting.state, self._watcher, setting.supervised)
        settle = SETTLE_SECONDS if setting.supervised else BLIND_SETTLE_SECONDS
        copies, ledger = setting.state / "copies", Ledger.load(setting.state)
        member = Member(
            self._folder, copies, self._watcher, self._trainer, ledger, plan.attempt, settle, time.monotonic
        )
        self._keeper = Keeper(member, lambda: Catalog(*self._store), plan, replica)
        self._outcome: Delivery | str | None = None
        self._handed_on: Mapping[str, object] = {}

    def run(self, terminated: threading.Event) -> int:
        worker = threading.Thread(target=self._work, args=(terminated,), daemon=True)
        self._watcher.start()
        self._keeper.start()
        worker.start()
        (self._setting.state / READY_FILE).touch()
        terminated.wait()
        # On deletion or eviction the grace period began when the trainer was told to stop.
        began = self._trainer.stopped_at() or time.monotonic()
        grace = self._setting.grace
        worker.join(max(began + grace - min(5.0, grace / 4) - time.monotonic(), 1.0))
        outcome = self._outcome or self._overdue()
        # An upload that is reported as failed is not tried again.
        self._patience.seconds = 0
        self._keeper.close()
        self._watcher.close()
        if isinstance(outcome, Delivery):
            self._report.delivery(outcome.files, outcome.complete, self._keeper.problem, self._handed_on)
            return 0
        log.error("%s", outcome)
        self._report.failure(outcome)
        return 1

    def _work(self, terminated: threading.Event) -> None:
        terminated.wait()
        ending = self._trainer.ending(time.monotonic())
        try:
            # The checkpoint goes first: if the output then cannot be stored, the next attempt has little to redo.
            self._keeper.finish(ending, lambda: self._patience.waiting_on is not None)
            self._outcome = self._deliver(ending) if ending.may_have_succeeded else self._withdraw(ending)
        except Exception as error:
            self._outcome = explain(error)

    def _withdraw(self, ending: Ending) -> str:
        if self._replica != self._plan.leader:
            self._patience.seconds = _WITHDRAW_SECONDS
            with contextlib.suppress(TransferError):
                self._outputs().withdraw(STOPPED if ending.stopped or ending.exit_code is None else FAILED)
        return f"The trainer {ending}, so its output was not uploaded. {self._keeper.problem or ''}".strip()

    def _deliver(self, ending: Ending) -> Delivery:
        facts = {"exitCode": ending.exit_code, **Commits.load(self._setting.state).for_record()}
        folder = self._setting.output.resolve()
        tree = walk(folder)
        if folder == self._folder:
            for name, path in checkpoints_among(tree.files, folder, self._plan.checkpoint.marker).items():
                del tree.files[name]
                tree.skipped[path] = "a checkpoint"
        self._handed_on = read_parameters(tree.files.get(PARAMETERS_FILE))
        return self._outputs().deliver(tree, facts, min(PEER_WAIT_SECONDS, self._setting.grace / 3))

    @functools.cached_property
    def _store(self) -> tuple[ObjectStore, str]:
        return open_storage(self._storage, self._patience)

    def _outputs(self) -> Outputs:
        return Outputs(*self._store, self._plan, self._replica)

    def _overdue(self) -> str:
        limit = f"The upload did not finish within the grace period of {self._setting.grace:g} s"
        if self._patience.waiting_on:
            return f"{limit}: {self._patience.waiting_on}"
        return f"{limit}. Raise agent.uploadTimeout."
