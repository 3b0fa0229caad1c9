"""Runs a pod's part in the checkpoints, for as long as its sidecar lives.

Three threads, so that neither a slow upload nor a store that is down keeps the folder from being followed.
"""

import logging
import threading
import time
from collections.abc import Callable

from trainingrun.agent.checkpoint.catalog import Catalog
from trainingrun.agent.checkpoint.follower import SILENCE_SECONDS, WorkerLink
from trainingrun.agent.checkpoint.leader import Leader
from trainingrun.agent.checkpoint.member import Member
from trainingrun.agent.report import explain
from trainingrun.agent.trainer import Ending
from trainingrun.api.agent_plan import AgentPlan
from trainingrun.storage.files import UNREADABLE_FIX

log = logging.getLogger(__name__)
LOOK_SECONDS = 0.1
# Between looks at the other pods' messages: while a save is under way, and at rest.
BUSY_SECONDS, IDLE_SECONDS = 0.25, 1.0
_BUSY_FOR_SECONDS = 5.0
# Most pods have agreed on the last save this soon after their trainer's end, and the next attempt waits for that.
_HURRY_SECONDS = 2.0
_FINAL_TRIES = 3


class Keeper:
    def __init__(
        self, member: Member, open_catalog: Callable[[], Catalog], plan: AgentPlan, replica: str
    ) -> None:
        self._member, self._open_catalog, self._plan, self._replica = member, open_catalog, plan, replica
        self._role: Leader | WorkerLink | None = None
        self._failures: dict[str, str] = {}
        self._mentioned: str | None = None
        self._killed, self._hurry_until = False, 0.0
        self._ended, self._closed, self._nudged = threading.Event(), threading.Event(), threading.Event()
        self._talker = threading.Thread(target=self._talk, daemon=True)

    @property
    def problem(self) -> str | None:
        if self._member.unreadable and (self._ended.is_set() or not self._member.supervised):
            return f"The checkpoint {min(self._member.unreadable)} cannot be read. {UNREADABLE_FIX}"
        return next(iter(self._failures.values()), None) or (self._role.problem if self._role else None)

    def start(self) -> None:
        self._talker.start()
        for work in (self._look, self._upload):
            threading.Thread(target=work, daemon=True).start()

    def finish(self, ending: Ending, store_is_away: Callable[[], bool]) -> None:
        """Returns when the last save is stored, or is known not to be one."""
        self._try("look", lambda: self._member.finish(ending))
        self._hurry_until = time.monotonic() + _HURRY_SECONDS
        self._ended.set()
        self._nudged.set()
        while "look" not in self._failures and self._talker.is_alive():
            self._talker.join(SILENCE_SECONDS)
            # With nothing at stake, a pod does not hold its GPUs for a store that is down.
            if store_is_away() and self._member.uploader.all_stored():
                break
        self.close()

    def close(self) -> None:
        self._closed.set()

    def _look(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause) and not self._ended.is_set():
            began = time.monotonic()
            self._try("look", self._member.record)
            # A large folder takes long to go through, and the trainer needs the processor more.
            pause = max(LOOK_SECONDS, min(time.monotonic() - began, IDLE_SECONDS))

    def _upload(self) -> None:
        while not self._closed.wait(LOOK_SECONDS / 2):
            if self._member.has_request:
                self._try("upload", lambda: self._member.serve(self._open_catalog()))
                self._nudged.set()

    def _talk(self) -> None:
        tries = _FINAL_TRIES
        while tries and not self._closed.is_set() and not (self._role and self._role.done):
            self._nudged.clear()
            tries -= not self._try("talk", self._step) and self._ended.is_set()
            if (problem := self.problem) and problem != self._mentioned:
                log.warning("%s", problem)
            self._mentioned = problem
            if not (self._role and self._role.done):
                self._nudged.wait(self._pause())

    def _step(self) -> None:
        if self._role is None:
            catalog, leads = self._open_catalog(), self._replica == self._plan.leader
            self._role = (
                Leader(catalog, self._member, self._plan)
                if leads
                else WorkerLink(catalog, self._member, self._replica)
            )
        self._role.step()
        if self._member.is_stopping and self._role.stops_in_vain and not self._killed:
            # It would wait for the lost rank in a collective, and hold its GPUs for the whole grace period.
            log.warning("Another pod has fallen silent, so no save can be stored. The trainer is killed.")
            self._member.kill_trainer()
            self._killed = True

    def _pause(self) -> float:
        if not (self._plan.peers or self._plan.servers) or time.monotonic() < self._hurry_until:
            return LOOK_SECONDS
        busy = self._role is not None and self._member.clock() - self._role.active_at < _BUSY_FOR_SECONDS
        return BUSY_SECONDS if busy or self._member.is_stopping or self._ended.is_set() else IDLE_SECONDS

    def _try(self, task: str, work: Callable[[], None]) -> bool:
        """A failure here never ends training. It is logged, and repeated in the termination message."""
        try:
            work()
        except Exception as error:
            self._failures[task] = f"The checkpoint was not stored: {explain(error)}"
            self._closed.wait(IDLE_SECONDS)
            return False
        self._failures.pop(task, None)
        return True
