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
from dataclasses import dataclass
from pathlib import Path

from trainingrun.agent.access import open_storage
from trainingrun.agent.activity import Watcher
from trainingrun.agent.checkpoints import Checkpoints, Ledger, ledger_file
from trainingrun.agent.errors import AgentError, Patience
from trainingrun.agent.files import UNREADABLE_FIX
from trainingrun.agent.git import PIN_FILE
from trainingrun.agent.outputs import FAILED, PEER_WAIT_SECONDS, STOPPED, Delivery, Outputs
from trainingrun.agent.report import Report, explain
from trainingrun.agent.settled import Surveyor
from trainingrun.agent.store import Store
from trainingrun.agent.trainer import Ending, Trainer
from trainingrun.api.agent_plan import READY_FILE, Plan, StoragePlan

log = logging.getLogger(__name__)
INTERVAL_SECONDS = 1.0
# With nothing at stake but a peer's short wait, a store that is away must not hold up the next attempt.
_WITHDRAW_SECONDS = 5.0


@dataclass(frozen=True)
class Setting:
    state: Path
    checkpoints: Path
    output: Path
    grace: float
    supervised: bool


class Sidecar:
    def __init__(
        self, plan: Plan, storage: StoragePlan, replica: str, setting: Setting, report: Report
    ) -> None:
        self._plan = plan
        self._storage = storage
        self._replica = replica
        self._setting = setting
        self._report = report
        self._patience = Patience(math.inf)
        self._watcher = Watcher()
        self._trainer = Trainer(setting.state, self._watcher, setting.supervised)
        self._folder = setting.checkpoints.resolve()
        self._surveyor = Surveyor(self._folder, self._watcher, setting.supervised)
        self._ledger = Ledger.load(ledger_file(setting.state))
        self._problem: str | None = None
        self._outcome: Delivery | str | None = None

    def run(self, terminated: threading.Event) -> int:
        worker = threading.Thread(target=self._work, args=(terminated,), daemon=True)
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
        self._watcher.close()
        if isinstance(outcome, Delivery):
            self._report.delivery(outcome.files, outcome.complete, self._problem)
            return 0
        log.error("%s", outcome)
        self._report.failure(outcome)
        return 1

    def _work(self, terminated: threading.Event) -> None:
        while not terminated.wait(INTERVAL_SECONDS):
            if not self._trainer.has_ended():
                self._sync(None, terminated)
        ending = self._trainer.ending(time.monotonic())
        try:
            self._outcome = self._finish(ending, terminated)
        except Exception as error:
            self._outcome = explain(error)

    def _finish(self, ending: Ending, terminated: threading.Event) -> Delivery | str:
        if not ending.may_have_succeeded:
            if not ending.killed:
                self._sync(ending, terminated)
            if self._replica != self._plan.leader:
                self._patience.seconds = _WITHDRAW_SECONDS
                with contextlib.suppress(AgentError):
                    self._outputs().withdraw(
                        STOPPED if ending.stopped or ending.exit_code is None else FAILED
                    )
            return f"The trainer {ending}, so its output was not uploaded. {self._problem or ''}".strip()
        # The checkpoint goes first: if the output then cannot be stored, the next attempt has little to redo.
        self._sync(ending, terminated)
        pin = self._setting.state / PIN_FILE
        facts = {"exitCode": ending.exit_code, "commit": pin.read_text() if pin.exists() else None}
        return self._outputs().deliver(
            self._setting.output, facts, min(PEER_WAIT_SECONDS, self._setting.grace / 3)
        )

    def _sync(self, ending: Ending | None, terminated: threading.Event) -> None:
        """A failure here never ends training. It is logged once, and repeated in the termination message."""
        problem = None
        try:
            survey = self._surveyor.survey(self._ledger.versions, ending)
            # A file that looked finished may have been closed by the trainer's death.
            if ending is None and (self._trainer.has_ended() or terminated.is_set()):
                return
            if survey.unreadable:
                self._trainer.ask_to_open_files()
                if ending or not self._setting.supervised:
                    problem = f"The checkpoint {min(survey.unreadable)} cannot be read. {UNREADABLE_FIX}"
            if survey.ready or (ending and self._ledger.index.files):
                store, prefix = self._store
                checkpoints = Checkpoints(store, prefix, self._replica, self._folder, self._setting.state)
                self._ledger = checkpoints.store(self._ledger, survey, self._plan.attempt)
        except Exception as error:
            problem = f"The checkpoint was not stored: {explain(error)}"
        if problem and problem != self._problem:
            log.warning("%s", problem)
        self._problem = problem

    @functools.cached_property
    def _store(self) -> tuple[Store, str]:
        return open_storage(self._storage, self._patience)

    def _outputs(self) -> Outputs:
        return Outputs(*self._store, self._plan, self._replica)

    def _overdue(self) -> str:
        limit = f"The upload did not finish within the grace period of {self._setting.grace:g} s"
        if self._patience.waiting_on:
            return f"{limit}: {self._patience.waiting_on}"
        return f"{limit}. Raise terminationGracePeriodSeconds in podTemplate."
