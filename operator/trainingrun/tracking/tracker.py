"""The one interface through which the controller calls MLflow.

Each server and credential has a polling task of its own, which reads all of its attempts in one search.
So the cost of a poll does not grow with the number of runs, and a hanging server delays no other.
"""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self
from weakref import WeakValueDictionary

import aiohttp

from trainingrun.api.curves import Curve
from trainingrun.api.names import TAG_ATTEMPT, TAG_UID
from trainingrun.api.promotion import Claim
from trainingrun.api.results import ExternalError, Reading, Trace
from trainingrun.api.status import Output, Promotion
from trainingrun.tracking import create, finalize, grouping, history, promotion, registry, traces
from trainingrun.tracking.curves import SweepCurves
from trainingrun.tracking.merge import merge
from trainingrun.tracking.origins import Origins
from trainingrun.tracking.rest import MlflowError, Rest, open_session
from trainingrun.tracking.schema import MlflowRun
from trainingrun.tracking.search import attempt_runs, watched_runs
from trainingrun.tracking.types import Outcome, Registration, Server, Target

log = logging.getLogger(__name__)

REQUEST_TIMEOUT = 30.0


@dataclass
class _Followed:
    target: Target
    reading: Reading | None = None
    # Collecting takes runs out of the polls, which from then on would see only some of them.
    collected: bool = False
    # When the present reading first came, and when the latest poll that confirmed it began.
    first_shown: float | None = None
    last_shown: float = 0.0


@dataclass
class _Poller:
    task: asyncio.Task[None]
    uids: set[str] = field(default_factory=set)


class Tracker:
    _session: aiohttp.ClientSession

    def __init__(
        self,
        origins: Origins,
        cluster: str,
        interval: float,
        on_change: Callable[[str], None],
        *,
        timeout: float = REQUEST_TIMEOUT,
    ) -> None:
        self._origins = origins
        self._cluster = cluster
        self._interval = interval
        self._on_change = on_change
        self._timeout = timeout
        self._followed: dict[str, _Followed] = {}
        self._pollers: dict[Server, _Poller] = {}
        self._narrow_servers: set[str] = set()
        self._promoting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def __aenter__(self) -> Self:
        self._session = open_session(self._timeout)
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [poller.task for poller in self._pollers.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._session.close()

    def follow(self, target: Target) -> None:
        """Poll this attempt from now on, in place of any earlier target with its uid."""
        if (known := self._followed.get(target.uid)) and known.target == target:
            return
        self.forget(target.uid)
        self._followed[target.uid] = _Followed(target)
        if target.server not in self._pollers:
            self._pollers[target.server] = _Poller(asyncio.create_task(self._keep_polling(target.server)))
        self._pollers[target.server].uids.add(target.uid)

    def forget(self, uid: str) -> None:
        if known := self._followed.pop(uid, None):
            self._pollers[known.target.server].uids.discard(uid)

    def latest(self, uid: str) -> Reading | None:
        """None before the first poll. During an outage, the last results with the problem beside them."""
        known = self._followed.get(uid)
        return known.reading if known else None

    def quiet_for(self, uid: str) -> float:
        """For how many seconds MLflow is known to have had nothing new. An outage starts the count again."""
        known = self._followed.get(uid)
        return max(0.0, known.last_shown - known.first_shown) if known and known.first_shown else 0.0

    async def collect(
        self,
        target: Target,
        close_as: Outcome,
        judged: Sequence[str] = (),
        output: Output | None = None,
        stopped: str | None = None,
    ) -> Reading:
        """Read an ended attempt again and close its runs. With a problem in the answer, call again."""
        rest = self._rest(target.server)
        try:
            runs = await attempt_runs(rest, target)
            results = await history.final_results(rest, runs, target, judged)
        except MlflowError as error:
            return Reading(problem=error.problem)
        reading = Reading(results)
        if (known := self._followed.get(target.uid)) and known.target.attempt == target.attempt:
            known.reading, known.collected = reading, True
        try:
            if output:
                await traces.note_output(rest, runs, output)
            if stopped:
                await traces.note_stop(rest, runs, stopped)
            await finalize.close_attempt(rest, runs, target, close_as)
        except MlflowError as error:
            return Reading(reading.results, error.problem)
        return reading

    async def read_curves(
        self, server: Server, sweep: SweepCurves, running: Sequence[str], ended: Sequence[str]
    ) -> Mapping[str, Curve] | ExternalError:
        try:
            async with sweep.turn:
                return await sweep.read(self._rest(server), self._cluster, running, ended)
        except MlflowError as error:
            return error.problem

    async def find_trace(self, server: Server, namespace: str, name: str) -> Trace | ExternalError | None:
        try:
            return await traces.find_trace(self._rest(server), self._cluster, namespace, name)
        except MlflowError as error:
            return error.problem

    async def create_run(self, target: Target) -> Reading:
        """The attempt's run under policy Create, made unless it exists."""
        rest = self._rest(target.server)
        try:
            run = await create.ensure_run(rest, target, self._cluster)
            if target.attempt == grouping.PARENT_ATTEMPT:
                await grouping.group_children(rest, run)
        except MlflowError as error:
            return Reading(problem=error.problem)
        return Reading(merge([run], target))

    async def ensure_experiment(self, server: Server, name: str) -> ExternalError | None:
        try:
            await create.ensure_experiment(self._rest(server), name)
        except MlflowError as error:
            return error.problem
        return None

    async def register(self, target: Target, registration: Registration) -> str | ExternalError:
        """The revision's model version, made unless it exists, with the description and tags applied."""
        try:
            return await registry.register(self._rest(target.server), target, registration)
        except MlflowError as error:
            return error.problem

    async def promote(self, server: Server, claim: Claim) -> Promotion | ExternalError:
        """Decide the claim unless it has been decided, and move the alias if it wins."""
        # By the name alone: namespaces may know one server by different addresses, and MySQL ignores case.
        async with self._promoting.setdefault(claim.name.casefold(), asyncio.Lock()):
            try:
                return await promotion.promote(self._rest(server), claim)
            except MlflowError as error:
                return error.problem

    async def close_orphans(
        self, server: Server, is_live: Callable[[str, str, int], bool]
    ) -> ExternalError | None:
        """Close, and stop polling, this cluster's runs whose (namespace, uid, attempt) is not live."""
        try:
            await finalize.close_orphans(self._rest(server), self._cluster, is_live)
        except MlflowError as error:
            return error.problem
        return None

    def _rest(self, server: Server) -> Rest:
        return Rest(self._session, self._origins, server, self._narrow_servers)

    async def _keep_polling(self, server: Server) -> None:
        while uids := self._pollers[server].uids:
            try:
                await self._poll(server, [self._followed[uid] for uid in uids])
            except Exception:
                log.exception("Polling MLflow at %s failed", server.address)
            await asyncio.sleep(self._interval)
        del self._pollers[server]

    async def _poll(self, server: Server, followed: list[_Followed]) -> None:
        by_attempt: dict[tuple[str | None, str | None], list[MlflowRun]] = defaultdict(list)
        problem, began = None, time.monotonic()
        try:
            runs = await watched_runs(self._rest(server), self._cluster)
        except MlflowError as error:
            runs, problem = [], error.problem
        for run in runs:
            by_attempt[run.tags.get(TAG_UID), run.tags.get(TAG_ATTEMPT)].append(run)

        for known in followed:
            target = known.target
            if known.collected or self._followed.get(target.uid) is not known:
                continue
            last = known.reading.results if known.reading else None
            reading = Reading(merge(by_attempt[target.uid, str(target.attempt)], target) or last, problem)
            known.last_shown = began
            if problem or known.reading is None or _progress(reading) != _progress(known.reading):
                known.first_shown = time.monotonic()
            if reading != known.reading:
                known.reading = reading
                self._on_change(target.uid)
        # The next poll tries again.
        with contextlib.suppress(MlflowError):
            await grouping.group_one(self._rest(server), runs)
        for target in (known.target for known in followed):
            with contextlib.suppress(MlflowError):
                own = by_attempt[target.uid, str(target.attempt)]
                await finalize.close_interrupted(self._rest(server), own, target)


def _progress(reading: Reading) -> tuple[str, ExternalError | None]:
    return reading.results.progress if reading.results else "", reading.problem
