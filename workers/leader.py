"""The leader candidate. For each duty, whichever node holds its advisory lock runs its chores."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from crawlerd.db import leadership
from crawlerd.db.database import Database, DatabaseUnavailable, Session
from crawlerd.db.leadership import Chore, Member
from crawlerd.logs import fields
from crawlerd.metrics import Metrics

log = logging.getLogger(__name__)

_TICK = 0.5
_TICKS_PER_REPORT = 6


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

    def run(self, stop: threading.Event, beat: Callable[[], None]) -> None:
        while not stop.is_set():
            beat()
            self._step_down()
            try:
                with self._database.direct() as session:
                    self._serve(session, stop, beat)
            except DatabaseUnavailable as error:
                log.warning("%s", error)
                self._step_down()
                stop.wait(_TICK)
        self._step_down()

    def _serve(self, session: Session, stop: threading.Event, beat: Callable[[], None]) -> None:
        leadership.stand(session)
        ticks = 0
        while not stop.is_set():
            beat()
            for duty, chores in self._duties.items():
                if duty not in self._leading and leadership.try_to_lead(session, duty):
                    log.info("leading", extra=fields(duty=duty))
                    self._leading.add(duty)
                    self._gauge.labels(duty).set(1)
                    ticks = 0
                for chore in chores if duty in self._leading else ():
                    self._do(session, chore)
            if ticks % _TICKS_PER_REPORT == 0:
                leadership.report(session, self._member, self._leading)
                for check in self._checks:
                    check(session)
            ticks += 1
            stop.wait(_TICK)
        with suppress(DatabaseUnavailable):
            leadership.report(session, self._member, leads=())

    def _do(self, session: Session, chore: Chore) -> None:
        try:
            leadership.run_if_due(session, chore)
        except Exception:
            if session.closed:
                raise
            log.exception("the chore %s failed", chore.name)

    def _step_down(self) -> None:
        self._leading.clear()
        for duty in self._duties:
            self._gauge.labels(duty).set(0)
