"""The job queue. It knows kinds and keys, and nothing of what they mean."""

import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from crawlerd.db.sql import Queryable, Statements, as_json

SQL = Statements(__file__)
SUSPECTS = "!"
"""The lane of jobs whose worker has died twice in a row. They run one at a time, in a process of their own."""
STALLED = -1
MAX_DEATHS = 7
"""A job is blamed after this many deaths in a row. It ran alone for the last five."""
URGENT_NOTICE = " urgent"

_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # counts a suspended machine's time too


class Priority(IntEnum):
    URGENT = 0
    """Takes something off sale."""
    FRESH = 1
    """Someone is waiting for it, as for an edit or a trigger."""
    BULK = 2
    """Comes in large numbers, as first syncs, repairs and regular polls do."""


class Job(NamedTuple):
    key: str
    owner: str
    delay: float = 0.0


class LeaseLost(Exception):
    """The job may have a new holder, so this one must do no more."""


@dataclass(eq=False, slots=True)
class Lease:
    kind: str
    key: str
    lane: str
    priority: Priority
    token: int
    attempts: int
    deaths: int
    interrupted: bool
    memo: Any
    age: float
    """Seconds from when the job was queued until it was leased."""
    memo_time: float
    """When the memo was written, on this process's monotonic clock; never too early."""
    safe_until: float
    stalled: bool = False
    """Set by a job whose owner timed out; that owner then gets fewer threads."""
    wanted_back: bool = False
    """Set when the process is stopping, so that a job which can end early does."""
    is_overtaken: bool = False
    """Set when urgent work has arrived for the same job, so that the job stops waiting and starts again."""
    traceparent: str | None = None
    _revoked: bool = False

    def revoke(self) -> None:
        self._revoked = True

    def check(self) -> None:
        """Call before anything that the outside world sees. No one can take a lease before it expires."""
        if self._revoked or lease_clock() >= self.safe_until:
            raise LeaseLost


class Verdict(NamedTuple):
    """`retry` and `park` count an attempt, and `later` does not. `resume` got further, so it counts as the first."""

    fate: Literal["done", "retry", "resume", "later", "park"]
    delay: float = 0.0
    memo: object = None
    priority: Priority | None = None
    """The priority of the job's next run, if that should change."""


DONE = Verdict("done")


class Admission(NamedTuple):
    """How many jobs of one kind may start now, and the owners whose jobs may not."""

    limit: int
    shut_owners: frozenset[str] = frozenset()
    limit_by_priority: Mapping[Priority, int] = {}

    @property
    def rooms(self) -> dict[str, int]:
        """The lanes of those owners, each with no room."""
        return {f"={owner}": 0 for owner in self.shut_owners}


class Gate:
    """Limits the jobs of one kind that may start. This base class sets no limit."""

    def admit(self, allowed: Admission) -> Admission:
        """Narrows what the earlier gates allow. It is not called if they allow nothing."""
        return allowed

    def started(self, lease: Lease) -> None:
        pass

    def ended(self, lease: Lease, error: BaseException | None) -> None:
        pass


@dataclass(frozen=True)
class JobKind:
    """What a fetcher needs to run one kind of job."""

    name: str
    run: Callable[[Lease], Awaitable[None] | None]
    """Does the job and settles its lease. For batches it is a coroutine function; see `crawlerd.db.batch`."""
    gates: Sequence[Gate] = ()
    batch_size: int = 1
    is_long: bool = False
    """One job can keep a core busy, so a handful of them must not all land on one fetcher."""
    close: Callable[[], None] = lambda: None
    """Called when the fetcher has stopped, to end any processes that the jobs started."""
    trigger_of: Callable[[Lease], str | None] = lambda lease: None
    """Returns the id of the triggered run whose trace a job belongs to."""


def lease_clock() -> float:
    return time.clock_gettime(_CLOCK)


def _safe_until(asked_at: float, seconds: float) -> float:
    return asked_at + seconds * 0.9  # the rest allows for a request that is already on its way


def _write(
    db: Queryable, statement: str, kind: str, jobs: Iterable[Job], priority: Priority, **more: bool
) -> None:
    if rows := [job._asdict() for job in {job.key: job for job in jobs}.values()]:
        notice = kind + URGENT_NOTICE if priority is Priority.URGENT else kind
        about = {"kind": kind, "priority": int(priority), "notice": notice}
        db.rows(SQL[statement], {"jobs": as_json(rows), **about, **more})


def enqueue(
    db: Queryable, kind: str, jobs: Iterable[Job], priority: Priority, *, rearm: bool = False
) -> None:
    """Adds jobs, or brings them forward in time and priority. `rearm` gives them a full retry budget."""
    _write(db, "enqueue", kind, jobs, priority, rearm=rearm)


def ensure(db: Queryable, kind: str, jobs: Iterable[Job]) -> None:
    """Adds the jobs that are absent as bulk work, and leaves the others as they are."""
    _write(db, "ensure", kind, jobs, Priority.BULK)


def park(db: Queryable, kind: str, jobs: Iterable[Job]) -> None:
    """Stores the jobs as parked for the first time, so that the next sweep runs them. This ends any lease."""
    _write(db, "park", kind, jobs, Priority.BULK)


class _LeaseRow(NamedTuple):
    """What a lease statement saw of the queue, and one job that it took. If it took none, `key` is None."""

    candidates: int
    last_lane: str
    next_due: float | None
    due_priorities: list[int]
    has_suspects: bool
    key: str | None
    lane: str
    token: int
    attempts: int
    deaths: int
    interrupted: bool
    memo: Any
    memo_age: float
    age: float


@dataclass
class Leaser:
    """Leases jobs of one kind and priority: the earliest first, unless a few owners fill the front of the queue."""

    db: Queryable
    kind: str
    priority: Priority
    holder: str
    seconds: float
    untried_since: datetime | None = None
    few: int = 0
    """While no more jobs than this are due, they are taken one at a time, so that others get their turn."""
    next_due: float | None = field(default=None, init=False)
    """Seconds from the last call of `take` until a waiting job falls due; 0 if more may be due already."""
    left_some: bool = field(default=False, init=False)
    """Whether the last call of `take` left some of those few."""
    due_priorities: set[Priority] = field(default_factory=set, init=False)
    """The priorities that had due jobs of this kind at the last call."""
    has_suspects: bool = field(default=False, init=False)
    _crowded: bool = field(default=False, init=False)
    _after_lane: str = field(default="", init=False)

    def take(self, limit: int, rooms: Mapping[str, int], stalled_room: int = 0) -> list[Lease]:
        """Leases at most `limit` jobs, and of each lane at most its room, which is 1 unless it is given."""
        if self._crowded:
            return self._take_by_lane(limit, rooms, stalled_room)
        seen, leases = self._lease("lease_earliest", limit, rooms, stalled_room)
        may_have_more = seen.candidates == limit
        self._crowded = may_have_more and len(leases) < limit
        self._note_what_is_left(seen, leases, may_have_more)
        return leases

    def _take_by_lane(self, limit: int, rooms: Mapping[str, int], stalled_room: int) -> list[Lease]:
        """Steps from lane to lane, going on from where the last call stopped."""
        began_midway = bool(self._after_lane)
        seen, leases = self._lease("lease_by_lane", limit, rooms, stalled_room)
        stopped_early = seen.candidates == limit
        self._after_lane = seen.last_lane if stopped_early else ""
        if began_midway and not seen.candidates:
            # A lane that was skipped on the way to the end is seen again from the start, once.
            return self._take_by_lane(limit, rooms, stalled_room)
        self._crowded = len(leases) < limit and (stopped_early or bool(leases))
        self._note_what_is_left(seen, leases, stopped_early or (began_midway and bool(leases)))
        return leases

    def _note_what_is_left(self, seen: _LeaseRow, leases: Sequence[Lease], may_have_more: bool) -> None:
        self.left_some = 0 < len(leases) < seen.candidates <= self.few
        self.next_due = 0.0 if may_have_more else seen.next_due

    def take_suspect(self, rooms: Mapping[str, int]) -> list[Lease]:
        seen, leases = self._lease("lease_suspect", 1, rooms, 0)
        self._note_what_is_left(seen, leases, may_have_more=False)
        return leases

    def _lease(
        self, statement: str, limit: int, rooms: Mapping[str, int], stalled_room: int
    ) -> tuple[_LeaseRow, list[Lease]]:
        """Returns what the statement saw of the queue, and the leases."""
        asked_at = lease_clock()
        rows = self.db.records(
            _LeaseRow,
            SQL[statement],
            {
                "kind": self.kind,
                "priority": int(self.priority),
                "holder": self.holder,
                "seconds": float(self.seconds),
                "untried_since": self.untried_since,
                "limit": limit,
                "few": self.few,
                "rooms": as_json(rooms),
                "stalled_room": stalled_room,
                "after": self._after_lane,
            },
        )
        clock, safe_until = time.monotonic(), _safe_until(asked_at, self.seconds)
        leases = [
            Lease(
                self.kind,
                r.key,
                r.lane,
                self.priority,
                r.token,
                r.attempts,
                r.deaths,
                r.interrupted,
                r.memo,
                r.age,
                clock - r.memo_age,
                safe_until,
            )
            for r in rows
            if r.key is not None
        ]
        self.due_priorities, self.has_suspects = (
            set(map(Priority, rows[0].due_priorities)),
            rows[0].has_suspects,
        )
        return rows[0], leases


def _leases(settled: Iterable[tuple[Lease, Verdict]]) -> dict[str, str]:
    rows = [
        {"kind": it.kind, "key": it.key, "token": it.token, **verdict._asdict()} for it, verdict in settled
    ]
    return {"leases": as_json(rows)}


def hold(db: Queryable, leases: Iterable[Lease]) -> set[int]:
    """Locks the leases that are still held until the transaction ends, and returns their tokens."""
    return {row.token for row in db.rows(SQL["hold"], hold_parameters(leases))}


def hold_parameters(leases: Iterable[Lease]) -> dict[str, str]:
    """Returns the parameters of the statement `hold`, for a caller that makes it part of a larger one."""
    return _leases((lease, DONE) for lease in leases)


def settle(db: Queryable, settled: Iterable[tuple[Lease, Verdict]]) -> set[int]:
    """Ends the leases that are still held, and returns their tokens."""
    return {row.token for row in db.rows(SQL["settle"], _leases(settled))}


def renew(db: Queryable, holder: str, leases: Collection[Lease], seconds: float) -> None:
    asked_at = lease_clock()
    parameters = {"holder": holder, "tokens": [lease.token for lease in leases], "seconds": float(seconds)}
    renewed = dict(db.rows(SQL["renew"], parameters))
    for lease in leases:
        if lease.token in renewed:
            lease.safe_until = _safe_until(asked_at, seconds)
            lease.is_overtaken = renewed[lease.token] == Priority.URGENT != lease.priority


def free(
    db: Queryable, holder: str | None = None, spare: Iterable[Lease] = (), *, died: bool, delay: float = 0.0
) -> int:
    """Frees expired leases, and all those of `holder` except `spare`."""
    tokens = [lease.token for lease in spare]
    rows = db.rows(SQL["free"], {"holder": holder, "spare": tokens, "died": died, "delay": float(delay)})
    return sum(row.freed for row in rows)


def acquit(db: Queryable, leases: Iterable[Lease]) -> None:
    """Clears the deaths of a job if one was counted when its lease expired, since its holder is alive."""
    rows = [{"kind": lease.kind, "key": lease.key, "deaths": lease.deaths} for lease in leases]
    db.rows(SQL["acquit"], {"leases": as_json(rows)})


def forgive(db: Queryable, kind: str, keys: Sequence[str]) -> None:
    """Takes back attempts that turned out not to be the jobs' fault."""
    db.rows(SQL["forgive"], {"kind": kind, "keys": list(keys), "notice": kind})


def sweep(db: Queryable, older_than: float, park_limit: int, limit: int | None = None) -> int:
    """Revives parked jobs, or abandons those that were parked too often. Returns how many it met."""
    rows = db.rows(SQL["sweep"], {"older_than": float(older_than), "park_limit": park_limit, "limit": limit})
    return sum(row.swept for row in rows)


def undo_future_times(db: Queryable, kinds: Sequence[str], lease_seconds: float) -> None:
    """Makes jobs due that were written in what is now the future, because the database's clock was put back."""
    db.rows(SQL["undo_future_times"], {"kinds": list(kinds), "seconds": float(lease_seconds)})


def listen(db: Queryable) -> None:
    """From now on the session gets a notice whenever work arrives. It holds the kind, and perhaps URGENT_NOTICE."""
    db.rows(SQL["listen"])


def announce(db: Queryable, kind: str) -> None:
    """Tells all fetchers of a job that was settled and is due again at once."""
    db.rows(SQL["announce"], {"notice": kind})


def hurry(db: Queryable, kind: str) -> None:
    """Makes the jobs that wait in backoff due now."""
    db.rows(SQL["hurry"], {"kind": kind, "notice": kind})


def untried(db: Queryable, kinds: Sequence[str], since: datetime, limit: int | None = None) -> int:
    """How many queued jobs are running or were not tried since then."""
    return int(db.rows(SQL["untried"], {"kinds": list(kinds), "since": since, "limit": limit})[0].count)


class KindCounts(NamedTuple):
    kind: str
    queued: int
    running: int
    parked: int
    abandoned: int
    oldest_age: float
    """Seconds for which the oldest due job has waited."""


def census(db: Queryable) -> list[KindCounts]:
    return db.records(KindCounts, SQL["census"])


def now(db: Queryable) -> datetime:
    moment: datetime = db.rows("SELECT clock_timestamp() AS now")[0].now
    return moment
