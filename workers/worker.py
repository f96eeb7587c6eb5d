"""A fetcher process's loop: lease jobs, run them in batches, and keep the leases alive."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from queue import Empty, SimpleQueue
from typing import Literal

from crawlerd import tracing
from crawlerd.config.settings import Settings
from crawlerd.db import outage, queue
from crawlerd.db.batch import Batch, Threads
from crawlerd.db.database import Database, DatabaseUnavailable, Session
from crawlerd.db.outage import RETRY_SECONDS, StorageGate
from crawlerd.db.queue import URGENT_NOTICE, JobKind, Lease, LeaseLost, Leaser, Priority
from crawlerd.db.scratch import OnlyOneConnection
from crawlerd.errors import Shortage, shortage

from .leasing import Jobs, KindLeaser
from .shares import Shares

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 15.0
_FEW_LONG_JOBS = 6
_LONGEST_SLEEP = 2.0  # A job that another process has put off sends no notice when it falls due.

Ending = Literal["settled", "cut off", "crashed"]


class Worker:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        kinds: Sequence[JobKind],
        holder: str,
        untried_since: datetime | None = None,
        jobs: Jobs = "all",
        on_suspects: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_suspects` is called whenever suspects are seen to be due."""
        self._settings = settings
        self._database = database
        self._holder = holder
        self._shares = Shares(settings.fetch_threads, len(kinds))
        self._storage_gates = [StorageGate(min(_LONGEST_PAUSE, settings.lease_seconds)) for _ in kinds]
        self._kinds: dict[str, KindLeaser] = {}
        sleep = min(_LONGEST_SLEEP, settings.catalog_interval_seconds)
        for kind, storage_gate in zip(kinds, self._storage_gates, strict=True):
            few = _FEW_LONG_JOBS if kind.is_long else 0
            leasers = {
                priority: Leaser(
                    database, kind.name, priority, holder, settings.lease_seconds, untried_since, few
                )
                for priority in Priority
            }
            gates = [storage_gate, *kind.gates]
            self._kinds[kind.name] = KindLeaser(kind, gates, leasers, self._shares, jobs, on_suspects, sleep)
        self._threads = Threads()
        # Finished leases, and the names of kinds that have new work. Only the loop touches the state below.
        self._inbox: SimpleQueue[list[tuple[Lease, Ending]] | str] = SimpleQueue()
        self._running: set[Lease] = set()
        self._strays: Ending = "settled"
        """Why the database may show leases of this holder that are not running. `settled` means that it shows none."""
        self._innocent: list[Lease] = []
        """Ended leases that may have expired only because the database failed."""
        self._stop_by: float | None = None
        self._stopped = threading.Event()

    @property
    def is_idle(self) -> bool:
        return not self._running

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
        tracing.flush()
        self._shut_down()

    def _shut_down(self) -> None:
        """Hands back the jobs that have not ended, and ends the threads."""
        self._stopped.set()
        for lease in self._running:
            lease.revoke()
        if self._running or self._strays != "settled":
            with suppress(DatabaseUnavailable):
                queue.free(self._database, self._holder, died=False)
        self._threads.close()
        for each in self._kinds.values():
            each.kind.close()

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
        for name in sorted(self._kinds, key=lambda name: self._shares.by_kind[name]):
            leaser = self._kinds[name]
            if self._shares.free(name) and time.monotonic() >= leaser.wake_at:
                for leases in leaser.lease():
                    self._start(leaser, leases)
        wake_times = [each.wake_at for name, each in self._kinds.items() if self._shares.free(name)]
        return min(wake_times, default=math.inf)

    def _start(self, leaser: KindLeaser, leases: list[Lease]) -> None:
        """Splits the leases into batches of about equal size, and starts a thread for each batch."""
        for lease in leases:
            self._running.add(lease)
            for gate in leaser.gates:
                gate.started(lease)
        count = math.ceil(len(leases) / leaser.kind.batch_size)
        for first in range(count):
            jobs = [self._work(leaser, lease) for lease in leases[first::count]]
            self._threads.start(Batch(jobs, self._threads, self._inbox.put).run)

    async def _work(self, leaser: KindLeaser, lease: Lease) -> tuple[Lease, Ending]:
        try:
            run_id = leaser.kind.trigger_of(lease) if tracing.is_on() else None
            with tracing.span(lease.kind, run_id, key=lease.key) as lease.traceparent:
                if steps := leaser.kind.run(lease):
                    await steps
        except BaseException as raised:
            error = shortage(raised) or raised
            for gate in leaser.gates:
                gate.ended(lease, error)
            if isinstance(error, DatabaseUnavailable | LeaseLost | Shortage):
                return lease, "cut off"
            log.exception("a %s job failed unexpectedly", lease.kind)
            return lease, "crashed"
        for gate in leaser.gates:
            gate.ended(lease, None)
        return lease, "settled"

    def _read_inbox(self, until: float) -> None:
        with suppress(Empty):
            news = self._inbox.get(timeout=max(0.0, until - time.monotonic()))
            while True:
                kind = news if isinstance(news, str) else self._note_ends(news)
                if kind in self._kinds:
                    self._kinds[kind].wake()
                news = self._inbox.get_nowait()

    def _note_ends(self, ended: list[tuple[Lease, Ending]]) -> str:
        """Returns the kind of the jobs that have ended."""
        for lease, ending in ended:
            self._note_if_innocent(lease, ending)
            self._running.remove(lease)
            self._shares.finished(lease, time.monotonic())
            if ending != "settled":
                self._strays = ending
        return ended[0][0].kind

    def _note_if_innocent(self, lease: Lease, ending: Ending) -> None:
        may_expire = ending == "cut off" or queue.lease_clock() >= lease.safe_until
        if may_expire and ending != "crashed" and outage.is_on():
            self._innocent.append(lease)

    def _hand_back_strays(self) -> None:
        if self._strays != "settled":
            died = self._strays == "crashed"
            delay = max(RETRY_SECONDS, *(gate.refused.remaining for gate in self._storage_gates))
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
        for name in self._kinds:
            self._inbox.put(name)
        seconds, renew_at, free_at = self._settings.lease_seconds, 0.0, 0.0
        while not self._stopped.is_set():
            if time.monotonic() >= renew_at:
                renew_at = time.monotonic() + seconds / 5
                if leases := self._running.copy():
                    queue.renew(session, self._holder, leases, seconds)
            if time.monotonic() >= free_at:
                free_at = time.monotonic() + min(1.0, seconds / 5)
                queue.free(session, died=True)
            timeout = max(0.001, min(free_at, renew_at) - time.monotonic())
            for notice in session.notifies(timeout=timeout, stop_after=1):
                self._inbox.put(notice.payload.removesuffix(URGENT_NOTICE))
                if notice.payload.endswith(URGENT_NOTICE):
                    renew_at = 0.0  # A renewal tells running jobs that urgent work has overtaken them.
