"""A pod that is not the leader: it reads the leader's notice, and posts its journal."""

from trainingrun.agent.checkpoint.catalog import Catalog
from trainingrun.agent.checkpoint.member import Member
from trainingrun.agent.checkpoint.messages import JOURNAL_FOLDER, NOTICE_KEY, Exit, Notice, Orders
from trainingrun.storage.errors import ObjectNotFound

# Once a trainer has ended, the sidecars speak at least every second. One that is silent for this long is gone.
SILENCE_SECONDS = 10.0
# They also do while one is told to stop. It takes this much silence to give up the save that it might yet make.
LOST_SECONDS = 15.0


class WorkerLink:
    def __init__(self, catalog: Catalog, member: Member, replica: str) -> None:
        self.done = False
        self.problem: str | None = None
        self.active_at = member.clock()
        self._catalog, self._member, self._replica = catalog, member, replica
        self._notice: Notice | None = None
        self._posted: object = None
        self._ended_at: float | None = None
        self._silence, self._looked_at = 0.0, member.clock()

    @property
    def stops_in_vain(self) -> bool:
        notice = self._notice
        return bool(notice and notice.in_use and (notice.pod_lost or self._leader_is_lost))

    @property
    def _leader_is_lost(self) -> bool:
        return self._silence > LOST_SECONDS

    def step(self) -> None:
        member = self._member
        notice = self._read_notice()
        member.obey(notice.orders.get(self._replica, Orders()) if notice else Orders())
        journal, now = member.journal(), member.clock()
        if notice and not notice.closed and member.is_stopping:
            # The time that a look took is left out, or a store that was down would pass for a lost leader.
            self._silence += min(now - self._looked_at, 0.5)
        self._looked_at = now
        if notice:
            journal = journal._replace(session=notice.session, question=notice.question)
        if journal.progress.exit and not member.has_request:
            self._ended_at = self._ended_at or now
            if journal.progress.exit == Exit.FINISHED:
                # The leader may train on for hours, and this pod should not hold its GPUs for that.
                member.uploader.upload(self._catalog, (), member.uploader.current(), reuse=False)
            silent = now - max(self.active_at, self._ended_at) > SILENCE_SECONDS
            idle = journal.progress.exit == Exit.FINISHED or member.uploader.all_stored()
            if idle or silent or self._leader_is_lost or (notice and notice.closed):
                stored = {**journal.stored, **member.uploader.stored(member.uploader.current())}
                journal = journal._replace(stored=stored, left=True)
        latest = journal.changes[-1].number if journal.changes else None
        news = journal.session, journal.question, journal.served, journal.progress[1:], journal.left, latest
        if news != self._posted:
            self._catalog.store.write(self._catalog.base + JOURNAL_FOLDER + self._replica, journal.dump())
            self._posted = news
        self.done = journal.left

    def _read_notice(self) -> Notice | None:
        try:
            notice = Notice.load(self._catalog.store.read(self._catalog.base + NOTICE_KEY))
        except ObjectNotFound:
            return None
        if self._notice and notice.session != self._notice.session:
            self._member.start_over()
        if notice != self._notice:
            self._notice, self.active_at, self._silence = notice, self._member.clock(), 0.0
        return notice
