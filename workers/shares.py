"""How one fetcher shares its threads among kinds of job and among publishers and sites. No I/O."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from crawlerd.db.queue import STALLED, SUSPECTS, Lease

_FORGET_IDLE_AFTER = 1.0
_MAX_STALLED = 2000
_MAX_IDLE = 64
_MODEST = 2
"""Owners with no greater allowance cannot hog the threads, so a lease for them alone need keep none back."""


@dataclass
class _Lane:
    running: int = 0
    allowance: int = 1
    idle_since: float = 0.0


class Offer(NamedTuple):
    """What one lease statement may take."""

    limit: int
    rooms: dict[str, int]
    """The room of each lane that has other than one."""
    stalled_room: int
    """How many stalled owners may start a job."""


class Shares:
    """An owner starts with one thread and earns one more with each job that does not time out.

    So a host that hangs holds one thread, and a healthy one soon has its full quarter. It may borrow more while
    under five eighths of the threads are busy. Owners who timed out share half of the threads between them. The
    last eighth is kept for kinds that have few, and the eighth before it for owners that have none.
    """

    def __init__(self, threads: int, kinds: int) -> None:
        self._threads = threads
        self._quarter = max(1, threads // 4)
        self._lendable = max(1, threads * 5 // 8)
        self._for_newcomers = threads // 8
        self._reserve = threads // 8 if kinds > 1 else 0
        self._lanes: dict[tuple[str, str], _Lane] = {}
        self._stalled: dict[tuple[str, str], None] = {}
        self._by_owner: Counter[str] = Counter()
        self.by_kind: Counter[str] = Counter()

    def free(self, kind: str) -> int:
        free = self._threads - self.by_kind.total()
        return max(0, free - self._reserve, min(free, max(1, self._reserve // 3) - self.by_kind[kind]))

    def offer(self, kind: str, wanted: int, now: float) -> Offer:
        """Says how up to `wanted` free threads may be filled with jobs of one kind."""
        self._forget_idle(now)
        busy = self.by_kind.total()
        for_anyone = self._threads - self._reserve - self._for_newcomers - busy
        stalled_room = self._stalled_room()
        lanes = {owner: lane for (of, owner), lane in self._lanes.items() if of == kind}
        unclaimed = self._lendable - busy - sum(map(self._owed, lanes.values()))
        limit = wanted
        rooms = self._rooms_of_stalled(kind, stalled_room)
        for owner, lane in lanes.items():
            if not lane.running and (kind, owner) in self._stalled:
                continue
            if for_anyone <= 0:
                rooms[owner] = 0 if lane.running else 1
                continue
            rooms[owner] = self._room(owner, lane, unclaimed)
            if lane.allowance > _MODEST:
                limit = min(wanted, for_anyone)
        rooms[SUSPECTS] = 0 if self._by_owner[SUSPECTS] else 1
        return Offer(limit, rooms, stalled_room)

    def _stalled_room(self) -> int:
        running = sum(lane.running for key, lane in self._lanes.items() if key in self._stalled)
        return max(0, max(1, self._threads // 2) - running)

    def _rooms_of_stalled(self, kind: str, stalled_room: int) -> dict[str, int]:
        room = STALLED if stalled_room else 0
        return {owner: room for of, owner in self._stalled if of == kind}

    def _room(self, owner: str, lane: _Lane, unclaimed: int) -> int:
        """Returns how many more jobs a lane may start, of its own quarter or on loan."""
        own = self._quarter - self._by_owner[owner]
        with_loan = unclaimed + self._owed(lane)
        first = 1 - lane.running  # so that an owner's syncs never shut out its poll
        return max(0, min(lane.allowance - lane.running, max(own, with_loan, first)))

    def _owed(self, lane: _Lane) -> int:
        """The threads of its quarter that a lane has earned and does not hold. They are lent to no one."""
        return max(0, min(lane.allowance, self._quarter) - lane.running)

    def _forget_idle(self, now: float) -> None:
        idle = sorted((lane.idle_since, key) for key, lane in self._lanes.items() if not lane.running)
        for rank, (since, key) in enumerate(idle):
            if now - since > _FORGET_IDLE_AFTER or rank < len(idle) - _MAX_IDLE:
                del self._lanes[key]

    def started(self, lease: Lease) -> None:
        self._lanes.setdefault((lease.kind, lease.lane), _Lane()).running += 1
        self._by_owner[lease.lane] += 1
        self.by_kind[lease.kind] += 1

    def finished(self, lease: Lease, now: float) -> None:
        key = (lease.kind, lease.lane)
        lane = self._lanes[key]
        lane.running -= 1
        lane.idle_since = now
        lane.allowance = 1 if lease.stalled else min(self._lendable, lane.allowance + 1)
        self._stalled.pop(key, None)
        if lease.stalled:
            self._stalled[key] = None
            if len(self._stalled) > _MAX_STALLED:
                del self._stalled[next(iter(self._stalled))]
        self.by_kind[lease.kind] -= 1
        self._by_owner[lease.lane] -= 1
        if not self._by_owner[lease.lane]:
            del self._by_owner[lease.lane]
