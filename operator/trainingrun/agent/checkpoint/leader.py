"""The leader's sidecar: it reads all pods' journals, asks for each finished save's files, and stores its index."""

import logging
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime

from trainingrun.agent.checkpoint.catalog import Catalog
from trainingrun.agent.checkpoint.follower import LOST_SECONDS, SILENCE_SECONDS
from trainingrun.agent.checkpoint.index import Entry, Index
from trainingrun.agent.checkpoint.member import Member
from trainingrun.agent.checkpoint.merged import Item
from trainingrun.agent.checkpoint.messages import (
    JOURNAL_FOLDER,
    NOTICE_KEY,
    Exit,
    Journal,
    Notice,
    Orders,
    PodProgress,
)
from trainingrun.agent.checkpoint.timeline import Cut, Timeline, shifted
from trainingrun.api.agent_plan import STORED_CHECKPOINT, AgentPlan
from trainingrun.storage.files import MAX_FILES, human_size
from trainingrun.storage.parallel import each
from trainingrun.storage.store import WIDTH, Stored

log = logging.getLogger(__name__)
# How long a leader that has succeeded waits for the other pods' part of its last save, if they train on.
LAST_SAVE_SECONDS = 20.0
# A save may take long. After this, what it lacks is worth a line in the log.
_MENTION_AFTER_SECONDS = 60.0
_MAX_SHAPE = 1000
_QUESTION_SECONDS = 0.5


@dataclass
class _Peer:
    heard_at: float
    journal: Journal | None = None
    listed: Stored | None = None
    read: int = 0
    # What to add to its clock to get ours.
    offset: float = 0.0
    entries: dict[int, Entry] = field(default_factory=dict)

    @property
    def progress(self) -> PodProgress:
        if self.journal is None:
            return PodProgress(float("-inf"))
        known, stopped_at, exit = self.journal.progress
        return PodProgress(known + self.offset, stopped_at and stopped_at + self.offset, exit)


class Leader:
    def __init__(self, catalog: Catalog, member: Member, plan: AgentPlan) -> None:
        self.done = False
        self.problem: str | None = None
        self.active_at = member.clock()
        self._catalog, self._member, self._plan = catalog, member, plan
        self._replicas = [plan.leader, *plan.peers, *plan.servers]
        self._ended_at: float | None = None
        self._spare: set[str] = set()
        self._request = 0
        # Whether storage may hold a complaint, and whether it is this leader's.
        self._complaint_stands, self._complained = True, False
        self._begin()

    def _begin(self) -> None:
        member = self._member
        self._timeline = Timeline(self._replicas, member.ledger.index, self._plan.checkpoint, member.settle)
        self._peers = {replica: _Peer(member.clock()) for replica in self._replicas}
        self._session = secrets.token_hex(8)
        self._asked = {0: member.clock()}
        self._published: Notice | None = None
        self._requested: Cut | None = None
        self._orders: dict[str, Orders] = {}
        self._in_flight = False
        # The latest index written, and the save that it is a state of.
        self._latest: tuple[Index, int] | None = None

    @property
    def stops_in_vain(self) -> bool:
        return self._folder_in_use and bool(self._lost())

    @property
    def _folder_in_use(self) -> bool:
        index = self._latest[0] if self._latest else self._member.ledger.index
        return index is not None and index.path is not None

    def _lost(self) -> set[str]:
        """Counted in questions, because none is asked while the store is down."""
        overdue = max(self._asked) - LOST_SECONDS / _QUESTION_SECONDS
        return {
            replica
            for replica in self._replicas[1:]
            if (journal := self._peers[replica].journal) and not journal.left and journal.question < overdue
        }

    def step(self) -> None:
        self._hear(self._plan.leader, self._member.journal())
        if len(self._replicas) > 1 and not self._read_journals():
            log.info("A pod has been replaced, so the changes of all pods are read again.")
            self._member.start_over()
            self._begin()
        timeline, now = self._timeline, self._member.clock()
        timeline.advance({replica: peer.progress for replica, peer in self._peers.items()})
        if self._in_flight and self._requested and all(map(self._has_served, self._orders)):
            self._in_flight = False
            self._commit(self._requested)
        if not self._in_flight and timeline.cut and timeline.cut is not self._requested:
            self._make_request(timeline.cut)
        if self._peers[self._plan.leader].progress.exit:
            self._ended_at = self._ended_at or now
        done = self._ended_at is not None and self._nothing_more_to_expect(now - self._ended_at, now)
        self._note_problem(now, done)
        self._publish(now, done)
        self.done = done

    def _read_journals(self) -> bool:
        """False if one comes from another pod than before."""
        store, folder = self._catalog.store, self._catalog.base + JOURNAL_FOLDER
        listed = {item.key.removeprefix(folder): item for item in store.list(folder, MAX_FILES)}
        news = [
            name for name in self._replicas[1:] if listed.get(name) not in (None, self._peers[name].listed)
        ]
        journals = each(lambda name: Journal.load(store.read(folder + name)), news, WIDTH)
        for replica, journal in zip(news, journals, strict=True):
            peer, own = self._peers[replica], self._member.journal()
            peer.listed = listed[replica]
            # A pod may finish before the leader has begun. Any other must show that it is of this gang.
            early = journal.left and journal.progress.exit == Exit.FINISHED and not peer.journal
            whole = not journal.changes or journal.changes[0].number <= peer.read + 1
            if journal[1:3] == own[1:3] and whole and (journal.session == self._session or early):
                if peer.journal and peer.journal.pod != journal.pod:
                    return False
                self._set_offset(peer, journal)
                self._hear(replica, journal)
        return True

    def _set_offset(self, peer: _Peer, journal: Journal) -> None:
        """It was written between the question that it answers and now."""
        asked = self._asked.get(journal.question) if journal.session == self._session else None
        if asked is not None:
            peer.offset = max(peer.offset, asked - journal.now)
        peer.offset = min(peer.offset, self._member.clock() - journal.now)

    def _hear(self, replica: str, journal: Journal) -> None:
        peer = self._peers[replica]
        peer.journal, peer.heard_at = journal._replace(changes=(), stored={}), self._member.clock()
        peer.entries |= journal.stored
        for change in journal.changes:
            if change.number > peer.read:
                peer.read, self.active_at = change.number, peer.heard_at
                self._timeline.add(replica, shifted(change, peer.offset) if peer.offset else change)

    def _has_served(self, replica: str) -> bool:
        journal = self._peers[replica].journal
        return journal is not None and (journal.served == self._request or journal.left)

    def _entry(self, item: Item) -> Entry | None:
        return (
            self._peers[item.replica].entries.get(item.write.id)
            if item.replica and item.write
            else item.entry
        )

    def _make_request(self, cut: Cut) -> None:
        wanted: dict[str, tuple[list[int], list[int]]] = {}
        for item in cut.items.values():
            if item.replica and item.write and item.link is None and not self._entry(item):
                wanted.setdefault(item.replica, ([], []))[item.optional].append(item.write.id)
        self._request += 1
        self._orders = {replica: Orders(self._request, *ids) for replica, ids in wanted.items()}
        self._requested, self._in_flight, self.active_at = cut, True, self._member.clock()

    def _commit(self, cut: Cut) -> None:
        files = {name: self._entry(item) for name, item in cut.items.items() if item.link is None}
        self._spare |= {entry.key for peer in self._peers.values() for entry in peer.entries.values()}
        if lost := next(
            (name for name, entry in files.items() if not (entry or cut.items[name].optional)), None
        ):
            log.warning("A save was skipped, because %s could not be uploaded before it was replaced.", lost)
            return
        latest = self._latest
        # A state of the same save, or one with nothing to resume from, gives way.
        replaces = latest and (latest[1] == cut.save or latest[0].path is None)
        index = Index(
            latest[0].number if latest and replaces else max(self._catalog.numbers(), default=0) + 1,
            {name: entry for name, entry in files.items() if entry},
            {name: item.link for name, item in cut.items.items() if item.link is not None},
            cut.path,
            self._plan.attempt,
            f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            self._plan.checkpoint.restore,
            [shape for shape in cut.shapes if 0 < len(shape) <= _MAX_SHAPE],
            cut.self_contained,
            len(self._replicas),
        )
        if latest and replaces and (index.files, index.links) == (latest[0].files, latest[0].links):
            return
        self._catalog.write(index)
        if self._complaint_stands:
            self._catalog.complain(None)
            self._complaint_stands = self._complained = False
        self._latest, self.active_at = (index, cut.save), self._member.clock()
        log.info(
            "%s %s: %d file(s), %s.", STORED_CHECKPOINT, index.title, len(index.files), human_size(index.size)
        )
        self._spare |= {entry.key for entry in latest[0].files.values()} if latest else set()
        self._prune()

    def _prune(self) -> None:
        """A file that the folder still holds may be in the next checkpoint too."""
        newest = self._timeline.cut.items if self._timeline.cut else {}
        items = [*(item for _, item in self._timeline.folder.items()), *newest.values()]
        in_use = {(item.replica, item.write.id) for item in items if item.write}
        for replica, peer in self._peers.items():
            # What a pod stored as it left may belong to changes that are yet to be applied.
            if not (peer.journal and peer.journal.left):
                peer.entries = {n: entry for n, entry in peer.entries.items() if (replica, n) in in_use}
        needed = {entry.key for peer in self._peers.values() for entry in peer.entries.values()}
        needed |= {item.entry.key for item in items if item.entry}
        self._catalog.prune(self._plan.checkpoint.keep, self._member.ledger.damaged, self._spare, needed)
        self._spare &= needed

    def _nothing_more_to_expect(self, waited: float, now: float) -> bool:
        """After the leader's own trainer has ended."""
        timeline, own = self._timeline, self._peers[self._plan.leader]
        lost = self._lost()
        alive = {
            replica: peer
            for replica, peer in self._peers.items()
            if min(waited, now - peer.heard_at) < SILENCE_SECONDS
            and not (replica in lost or (peer.journal and peer.journal.left))
        }
        if self._in_flight:
            return any(replica not in alive and not self._has_served(replica) for replica in self._orders)
        running = [peer for peer in self._peers.values() if not peer.progress.exit]
        if own.progress.exit == Exit.FINISHED and (waited > LAST_SAVE_SECONDS or not timeline.undecided):
            return True
        if not timeline.undecided:
            running = [
                peer
                for peer in running
                if peer.journal and peer.progress.known_until < own.progress.known_until
            ]
        return not running or any(peer not in alive.values() for peer in running)

    def _note_problem(self, now: float, done: bool) -> None:
        timeline, problem = self._timeline, None
        lasting = timeline.passes_over_saves and timeline.obstacle
        if timeline.undecided and (done or lasting or now - self.active_at > _MENTION_AFTER_SECONDS):
            slowest = min(self._peers, key=lambda replica: self._peers[replica].progress.known_until)
            why = timeline.obstacle or f"it is not known whether {slowest} had finished its part"
            problem = f"The latest save is not stored, because {why}."
        self.problem = problem
        if lasting and not self._complained:
            self._catalog.complain(
                f"Saves of attempt {self._plan.attempt} were not stored, because {timeline.obstacle}."
            )
            self._complaint_stands = self._complained = True

    def _publish(self, now: float, done: bool) -> None:
        hold = self._timeline.cut.changes if self._timeline.cut else {}
        orders = {
            replica: (self._orders.get(replica, Orders()) if self._in_flight else Orders())._replace(
                read=peer.read,
                applied=self._timeline.applied[replica],
                hold=hold.get(replica, 0),
                pod=peer.journal.pod,
            )
            for replica, peer in self._peers.items()
            if peer.journal
        }
        self._member.obey(orders.pop(self._plan.leader, Orders()))
        if len(self._replicas) == 1:
            return
        question = max(self._asked)
        if self._has_question(now, question):
            self._asked = {question: self._asked[question], (question := question + 1): now}
        notice = Notice(self._session, question, orders, done, self._folder_in_use, bool(self._lost()))
        if notice != self._published:
            self._catalog.store.write(self._catalog.base + NOTICE_KEY, notice.dump())
            self._published = notice

    def _has_question(self, now: float, question: int) -> bool:
        present = [peer for peer in self._peers.values() if peer.journal and not peer.journal.left]
        if now - self._asked[question] < _QUESTION_SECONDS:
            return False
        # A pod whose trainer has ended waits only for as long as the other end shows signs of life.
        if any(peer.progress.exit or peer.progress.stopped_at for peer in present):
            return True
        others, awaited = present[1:], self._timeline.awaited
        behind = (
            awaited is not None
            and now > awaited
            and any(peer.progress.known_until <= awaited for peer in others)
        )
        # The first question, once all pods are there, tells how far their clocks are from ours.
        return behind or (question == 0 and len(present) == len(self._peers))
