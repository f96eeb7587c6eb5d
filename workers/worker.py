"""A fetcher process's loop: lease jobs in batches, run each on a thread, and keep the leases alive."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from queue import Empty, SimpleQueue
from typing import Literal

from crawlerd.config.settings import Settings
from crawlerd.db import outage, queue
from crawlerd.db.batch import linger
from crawlerd.db.database import Database, DatabaseUnavailable, Session
from crawlerd.db.outage import RETRY_SECONDS, StorageGate
from crawlerd.db.queue import Admission, JobKind, Lease, LeaseLost, Leaser
from crawlerd.db.scratch import OnlyOneConnection
from crawlerd.errors import NoTemporarySpace

from .shares import Shares

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 15.0
_ASK_AGAIN_SECONDS = 0.1
_FEW = 6
_HESITATION = 0.01
_LONGEST_SLEEP = 2.0  # a job that another process put off sends no notice when it falls due


Ending = Literal["settled", "cut off", "crashed"]


class Worker:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        kinds: Sequence[JobKind],
        holder: str,
        untried_since: datetime | None = None,
    ) -> None:
        self._settings = settings
        self._database = database
        self._holder = holder
        self._gates = [StorageGate(kind, min(_LONGEST_PAUSE, settings.lease_seconds)) for kind in kinds]
        self._kinds = [gate.gated for gate in self._gates]
        self._leasers: dict[str, Leaser] = {}
        for kind in kinds:
            few = _FEW if kind.is_long else 0
            self._leasers[kind.name] = Leaser(
                database, kind.name, holder, settings.lease_seconds, untried_since, few
            )
        self._shares = Shares(settings.fetch_threads, len(kinds))
        self._threads = 0
        self._to_start: SimpleQueue[tuple[JobKind, Lease] | None] = SimpleQueue()
        # Finished leases, and the names of kinds that have new work. Only the loop touches the state below.
        self._inbox: SimpleQueue[tuple[Lease, Ending] | str] = SimpleQueue()
        self._wake_at = dict.fromkeys(self._leasers, 0.0)
        self._running: set[Lease] = set()
        self._strays: Ending = "settled"
        """Why the database may show leases of this holder that no thread has. `settled` means that it shows none."""
        self._innocent: list[Lease] = []
        """Ended leases that may have expired only because the database failed."""
        self._stop_by: float | None = None
        self._stopped = threading.Event()

    def stop(self, grace: float) -> None:
        """Safe in a signal handler. Running jobs get `grace` seconds; the rest are handed back."""
        self._stop_by = min(self._stop_by or float("inf"), time.monotonic() + grace)
        self._inbox.put("")

    def run(self, heartbeat: Callable[[], None]) -> None:
        self._free_predecessors_leases(heartbeat)
        threading.Thread(target=self._keep, name="keeper", daemon=True).start()
        while self._stop_by is None:
            heartbeat()
            try:
                self._hand_back_strays()
                wake_at = self._lease()
            except DatabaseUnavailable as error:
                self._strays = "cut off"  # a lease may have been granted, and only the reply lost
                outage.report(error)
                wake_at = time.monotonic() + RETRY_SECONDS
            self._read_inbox(min(wake_at, time.monotonic() + 1))
        for lease in self._running:
            lease.wanted_back = True
        while self._running and time.monotonic() < self._stop_by:
            heartbeat()
            self._read_inbox(min(self._stop_by, time.monotonic() + 1))
        self._shut_down()

    def _shut_down(self) -> None:
        """Hands back the jobs that have not ended, and ends the threads."""
        self._stopped.set()
        for lease in self._running:
            lease.revoke()
        if self._running or self._strays != "settled":
            with suppress(DatabaseUnavailable):
                queue.free(self._database, self._holder, died=False)
        for _ in range(self._threads):
            self._to_start.put(None)
        for kind in self._kinds:
            kind.close()

    def _free_predecessors_leases(self, heartbeat: Callable[[], None]) -> None:
        while self._stop_by is None:
            heartbeat()
            try:
                if freed := queue.free(self._database, self._holder, died=True):
                    log.warning("freed %d jobs of a dead worker", freed)
                return
            except DatabaseUnavailable as error:
                outage.report(error)
                time.sleep(RETRY_SECONDS)

    def _lease(self) -> float:
        """Starts what it can, and returns when it should be called again."""
        for kind in sorted(self._kinds, key=lambda each: self._shares.by_kind[each.name]):
            free = self._shares.free(kind.name)
            if free and time.monotonic() >= self._wake_at[kind.name]:
                self._lease_kind(kind, free)
        wake_times = [at for name, at in self._wake_at.items() if self._shares.free(name)]
        return min(wake_times, default=float("inf"))

    def _lease_kind(self, kind: JobKind, free: int) -> None:
        """Starts jobs of one kind on up to `free` threads, and notes when to look for more."""
        now, admission = time.monotonic(), kind.admit(free)
        if not admission.limit:
            self._wake_at[kind.name] = now + _ASK_AGAIN_SECONDS
            return
        leaser = self._leasers[kind.name]
        for lease in self._take(leaser, admission, now):
            self._start(kind, lease)
        wait = min(_LONGEST_SLEEP, self._settings.catalog_interval_seconds)
        if leaser.next_due is not None:
            wait = min(wait, leaser.next_due)
        if admission.shut_owners:  # their jobs may be due, and the next admission may let them in
            wait = min(wait, _ASK_AGAIN_SECONDS)
        self._wake_at[kind.name] = time.monotonic() + wait
        if leaser.left_some:
            self._wake(kind.name)

    def _take(self, leaser: Leaser, admission: Admission, now: float) -> list[Lease]:
        limit, rooms, stalled_room = self._shares.offer(leaser.kind, admission.limit, now)
        rooms |= admission.rooms
        if admission.newest_first:
            return leaser.take_newest(limit, rooms, stalled_room)
        leases = leaser.take(limit, rooms, stalled_room)
        if not leases and admission.shut_owners and leaser.next_due == 0:
            # Shut owners fill the front of the queue. Having seen that, the leaser now looks past them.
            return leaser.take(limit, rooms, stalled_room)
        return leases

    def _wake(self, kind: str) -> None:
        """For long jobs, a fetcher hesitates by how many it has, so that a less busy one comes first."""
        hesitation = _HESITATION * min(3, self._shares.by_kind[kind]) if self._leasers[kind].few else 0.0
        self._wake_at[kind] = min(self._wake_at[kind], time.monotonic() + hesitation)

    def _start(self, kind: JobKind, lease: Lease) -> None:
        """Jobs run on daemon threads, since a ThreadPoolExecutor would wait for a hung one at exit."""
        self._running.add(lease)
        self._shares.started(lease)
        self._to_start.put((kind, lease))
        if self._threads < len(self._running):
            self._threads += 1
            threading.Thread(target=self._take_jobs, name="job", daemon=True).start()

    def _take_jobs(self) -> None:
        while job := self._to_start.get():
            self._work(*job)

    def _read_inbox(self, until: float) -> None:
        with suppress(Empty):
            news = self._inbox.get(timeout=max(0.0, until - time.monotonic()))
            if len(self._running) > 1:
                linger(self._inbox.qsize)
            while True:
                kind = news if isinstance(news, str) else self._note_end(*news)
                if kind in self._wake_at:
                    self._wake(kind)
                news = self._inbox.get_nowait()

    def _note_end(self, lease: Lease, ending: Ending) -> str:
        """Returns the kind of the job that has ended."""
        self._note_if_innocent(lease, ending)
        self._running.remove(lease)
        self._shares.finished(lease, time.monotonic())
        if ending != "settled":
            self._strays = ending
        return lease.kind

    def _work(self, kind: JobKind, lease: Lease) -> None:
        ending: Ending = "settled"
        try:
            kind.run(lease)
        except (DatabaseUnavailable, LeaseLost, NoTemporarySpace):
            ending = "cut off"
        except BaseException:
            log.exception("a %s job failed unexpectedly", kind.name)
            ending = "crashed"
        self._inbox.put((lease, ending))

    def _note_if_innocent(self, lease: Lease, ending: Ending) -> None:
        may_expire = ending == "cut off" or queue.lease_clock() >= lease.safe_until
        if may_expire and ending != "crashed" and outage.is_on():
            self._innocent.append(lease)

    def _hand_back_strays(self) -> None:
        if self._strays != "settled":
            died = self._strays == "crashed"
            delay = max(RETRY_SECONDS, *(gate.refused.remaining for gate in self._gates))
            queue.free(self._database, self._holder, self._running, died=died, delay=delay)
            self._strays = "settled"
        if self._innocent:
            queue.acquit(self._database, self._innocent)
            self._innocent.clear()

    def _keep(self) -> None:
        """Listens and renews on a connection of its own, so that renewal never waits for the pool."""
        while not self._stopped.is_set():
            try:
                with self._database.direct() as session:
                    self._listen_and_renew(session)
            except OnlyOneConnection:
                return
            except DatabaseUnavailable as error:
                outage.report(error)
                self._stopped.wait(RETRY_SECONDS)
            except Exception:
                log.exception("lease renewal failed")
                self._stopped.wait(RETRY_SECONDS)

    def _listen_and_renew(self, session: Session) -> None:
        queue.listen(session)
        for name in self._leasers:
            self._inbox.put(name)
        seconds, renew_at = self._settings.lease_seconds, 0.0
        while not self._stopped.is_set():
            if time.monotonic() >= renew_at:
                renew_at = time.monotonic() + seconds / 5
                if leases := self._running.copy():
                    queue.renew(session, self._holder, leases, seconds)
            queue.free(session, died=True)
            for notice in session.notifies(timeout=min(1.0, seconds / 5)):
                self._inbox.put(notice.payload)
