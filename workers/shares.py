"""How one fetcher shares its threads among kinds of job and among publishers and sites. No I/O."""

from collections import Counter
from dataclasses import dataclass

from crawlerd.db.queue import STALLED, SUSPECTS, Lease

_FORGET_IDLE_AFTER = 1.0
_MAX_STALLED = 2000
_MAX_IDLE = 64


@dataclass
class _Lane:
    running: int = 0
    allowance: int = 1
    idle_since: float = 0.0


class Shares:
    """An owner starts with one thread and earns one more with each job that does not time out.

    So a host that hangs holds one thread, and a healthy one soon has its full quarter. Owners who timed out
    share half of the threads between them, and the last few threads are kept for kinds that have none.
    """

    def __init__(self, threads: int, kinds: int) -> None:
        self._threads = threads
        self._quarter = max(1, threads // 4)
        self._reserve = threads // 8 if kinds > 1 else 0
        self._lanes: dict[tuple[str, str], _Lane] = {}
        self._stalled: dict[tuple[str, str], None] = {}
        self._by_owner: Counter[str] = Counter()
        self.by_kind: Counter[str] = Counter()

    def free(self, kind: str) -> int:
        free = self._threads - self.by_kind.total()
        return max(0, free - self._reserve, min(free, max(1, self._reserve // 3) - self.by_kind[kind]))

    def rooms(self, kind: str, now: float) -> tuple[dict[str, int], int]:
        """The room of each lane that has other than one, and how many stalled owners may start a job."""
        idle = sorted((lane.idle_since, key) for key, lane in self._lanes.items() if not lane.running)
        for place, (since, key) in enumerate(idle):
            if now - since > _FORGET_IDLE_AFTER or place < len(idle) - _MAX_IDLE:
                del self._lanes[key]
        stalled_room = max(1, self._threads // 2) - sum(
            lane.running for key, lane in self._lanes.items() if key in self._stalled
        )
        rooms = {owner: 0 for owner, running in self._by_owner.items() if running >= self._quarter}
        rooms |= {owner: STALLED if stalled_room > 0 else 0 for of, owner in self._stalled if of == kind}
        for (of, owner), lane in self._lanes.items():
            if of == kind and (lane.running or (of, owner) not in self._stalled):
                rooms[owner] = max(
                    0, min(lane.allowance - lane.running, self._quarter - self._by_owner[owner])
                )
        rooms[SUSPECTS] = 0 if self._by_owner[SUSPECTS] else 1
        return rooms, max(0, stalled_room)

    def started(self, lease: Lease) -> None:
        self._lanes.setdefault((lease.kind, lease.lane), _Lane()).running += 1
        self._by_owner[lease.lane] += 1
        self.by_kind[lease.kind] += 1

    def finished(self, lease: Lease, now: float) -> None:
        key = (lease.kind, lease.lane)
        lane = self._lanes[key]
        lane.running -= 1
        lane.idle_since = now
        lane.allowance = 1 if lease.stalled else min(self._quarter, lane.allowance + 1)
        self._stalled.pop(key, None)
        if lease.stalled:
            self._stalled[key] = None
            if len(self._stalled) > _MAX_STALLED:
                del self._stalled[next(iter(self._stalled))]
        self.by_kind[lease.kind] -= 1
        self._by_owner[lease.lane] -= 1
        if not self._by_owner[lease.lane]:
            del self._by_owner[lease.lane]
