"""Decides when a fetcher looks for jobs of one kind, and how many of each priority it leases."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from crawlerd.db.queue import SUSPECTS, Admission, Gate, JobKind, Lease, Leaser, Priority

from .shares import Shares

Jobs = Literal["ordinary", "suspects", "all"]
"""Which jobs a worker runs. A suspect is a job whose worker has died twice in a row."""

_ASK_AGAIN_SECONDS = 0.1
_WAIT_FOR_EACH_LONG_JOB = 0.01
_WAIT_FOR_A_FULLER_BATCH = 0.1
_BULK_FIRST_EVERY = 4


class KindLeaser:
    def __init__(
        self,
        kind: JobKind,
        gates: Sequence[Gate],
        leasers: dict[Priority, Leaser],
        shares: Shares,
        jobs: Jobs,
        on_suspects: Callable[[], None],
        longest_sleep: float,
    ) -> None:
        self.kind = kind
        self.gates = gates
        self.wake_at = 0.0
        self._leasers = leasers
        self._shares = shares
        self._jobs = jobs
        self._on_suspects = on_suspects
        self._longest_sleep = longest_sleep
        self._rounds = 0

    def lease(self) -> Iterator[list[Lease]]:
        """Yields the leases of each priority, which it has counted in the shares, and sets `wake_at`."""
        admission = self._admit()
        if not admission.limit:
            self.wake_at = time.monotonic() + _ASK_AGAIN_SECONDS
            return
        # The jobs of shut owners may be due, and the next admission may let them in.
        waits = [self._longest_sleep, *([_ASK_AGAIN_SECONDS] if admission.shut_owners else [])]
        left, due = admission.limit, set(Priority)
        for priority in self._order():
            if priority not in due:
                continue
            limit = min(left, admission.limit_by_priority.get(priority, left))
            if not limit:
                waits.append(_ASK_AGAIN_SECONDS)
                continue
            leaser = self._leasers[priority]
            leases = self._take(leaser, admission._replace(limit=limit))
            if len(leases) < limit and leaser.next_due == 0:
                # A few owners fill the front of the queue. Having seen that, the leaser now looks past them.
                leases += self._take(leaser, admission._replace(limit=limit - len(leases)))
            if leases:
                left -= len(leases)
                yield leases
            due = leaser.due_priorities
            if leaser.next_due is not None:
                waits.append(leaser.next_due)
            if leaser.left_some:
                waits.append(self._wait_for_others())
            if leaser.has_suspects:
                self._on_suspects()
        self._rounds += left < admission.limit
        self.wake_at = time.monotonic() + max(min(waits), self._wait_for_batch())

    def wake(self) -> None:
        """Call this when work has arrived or a job has ended."""
        self.wake_at = min(self.wake_at, time.monotonic() + self._wait_for_others())

    def _wait_for_others(self) -> float:
        if self.kind.is_long:  # A fetcher with fewer long jobs should get the next one.
            return _WAIT_FOR_EACH_LONG_JOB * min(3, self._shares.by_kind[self.kind.name])
        return self._wait_for_batch()

    def _wait_for_batch(self) -> float:
        """While most threads are taken, waiting for more jobs to end makes the next batch larger."""
        running, free = self._shares.by_kind[self.kind.name], self._shares.free(self.kind.name)
        return _WAIT_FOR_A_FULLER_BATCH if self.kind.batch_size > 1 and running > free else 0.0

    def _admit(self) -> Admission:
        admission = Admission(self._shares.free(self.kind.name))
        for gate in self.gates:
            if admission.limit:
                admission = gate.admit(admission)
        return admission

    def _order(self) -> list[Priority]:
        """Every fourth round starts from the lowest priority, so that bulk work always advances."""
        return sorted(Priority, reverse=self._rounds % _BULK_FIRST_EVERY == _BULK_FIRST_EVERY - 1)

    def _take(self, leaser: Leaser, admission: Admission) -> list[Lease]:
        limit, rooms, stalled_room = self._shares.offer(leaser.kind, admission.limit, time.monotonic())
        rooms |= admission.rooms
        if self._jobs == "ordinary":
            rooms[SUSPECTS] = 0
        leases = (
            leaser.take_suspect(rooms)
            if self._jobs == "suspects"
            else leaser.take(limit, rooms, stalled_room)
        )
        for lease in leases:
            self._shares.started(lease)
        return leases
