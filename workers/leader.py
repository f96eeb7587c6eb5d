"""The leader candidate. For each duty, whichever node holds its advisory lock runs its chores."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from crawlerd.backoff import Backoff
from crawlerd.db import leadership, outage
from crawlerd.db.database import Database, DatabaseUnavailable, Session
from crawlerd.db.failures import DatabaseRefuses
from crawlerd.db.leadership import Chore, Member
from crawlerd.logs import fields
from crawlerd.metrics import Metrics

log = logging.getLogger(__name__)

_TICK = 0.5
_REPORT_SECONDS = 3.0
_LONGEST_PAUSE = 8.0


class Leader:
    def __init__(
        self,
        database: Database,
        duties: Mapping[str, Sequence[Chore]],
        member: Member,
        checks: Sequence[Callable[[Session], None]],
        metrics: Metrics,
    ) -> None:
        """The `checks` run after each of this node's reports, whether it leads or not."""
        self._database = database
        self._duties = duties
        self._member = member
        self._checks = checks
        self._gauge = metrics.leader
        self._leading: set[str] = set()
        self._report_at = 0.0
        self._backoffs: dict[str, Backoff] = defaultdict(
            lambda: Backoff(outage.RETRY_SECONDS, _LONGEST_PAUSE)
        )

    def run(self, stop: threading.Event, heartbeat: Callable[[], None]) -> None:
        while not stop.is_set():
            heartbeat()
            self._step_down()
            try:
                with self._database.direct() as session:
                    self._serve(session, stop, heartbeat)
            except DatabaseUnavailable as error:
                outage.report(error, _REPORT_SECONDS)
                self._step_down()
                stop.wait(_TICK)
        self._step_down()

    def _serve(self, session: Session, stop: threading.Event, heartbeat: Callable[[], None]) -> None:
        leadership.set_timeouts(session)
        self._report_at = 0.0
        while not stop.is_set():
            heartbeat()
            for duty, chores in self._duties.items():
                if duty not in self._leading and leadership.try_to_lead(session, duty):
                    log.info("leading", extra=fields(duty=duty))
                    self._leading.add(duty)
                    self._gauge.labels(duty).set(1)
                    self._report_at = 0.0
                for chore in chores if duty in self._leading else ():
                    if stop.is_set():
                        break
                    self._do(session, chore)
                    heartbeat()
                    self._report_if_due(session)
            self._report_if_due(session)
            stop.wait(_TICK)
        with suppress(DatabaseUnavailable):
            leadership.report(session, self._member, leads=())

    def _report_if_due(self, session: Session) -> None:
        if time.monotonic() < self._report_at:
            return
        self._report_at = time.monotonic() + _REPORT_SECONDS
        leadership.report(session, self._member, self._leading)
        for check in self._checks:
            check(session)

    def _do(self, session: Session, chore: Chore) -> None:
        backoff, started = self._backoffs[chore.name], time.monotonic()
        if backoff.remaining:
            return
        try:
            leadership.run_if_due(session, chore)
        except Exception as error:
            took = time.monotonic() - started
            backoff.failed(extra=took)  # A chore that fails slowly must leave time for the others.
            if session.closed:
                raise
            if isinstance(error, DatabaseUnavailable):
                failure = DatabaseRefuses(f"the chore {chore.name} failed: {error}", took)
                outage.report(failure, backoff.remaining)
            else:
                log.exception("the chore %s failed", chore.name)
        else:
            backoff.succeeded()

    def _step_down(self) -> None:
        self._leading.clear()
        for duty in self._duties:
            self._gauge.labels(duty).set(0)
