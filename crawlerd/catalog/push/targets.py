"""The Discovery services that crawlerd has delivered to, called targets. Exactly one is current ("in force")."""

import math
import threading
import time
from contextlib import suppress

from crawlerd.catalog.kinds import SYNC
from crawlerd.db import queue
from crawlerd.db.database import DatabaseUnavailable
from crawlerd.db.queue import Admission, Gate, Job, Priority
from crawlerd.db.sql import Queryable, Statements
from crawlerd.ids import fingerprint
from crawlerd.net.retry import LONGEST_PAUSE
from crawlerd.text import without_credentials

SQL = Statements(__file__)
_ASK_EVERY_SECONDS = 1.0


def hash_of(push_url: str) -> str:
    """Names a target by its push URL without credentials, so that a new password makes no new target."""
    return fingerprint("target", without_credentials(push_url))


def in_force(db: Queryable) -> str | None:
    """The hash of the target in force, or None until a worker or `crawlerd sync` has stored the first."""
    found: str | None = db.rows(SQL["in_force"])[0].hash
    return found


def adopt(db: Queryable, target_hash: str) -> None:
    """Makes a target current, and queues every catalog if that is a change. Needs the configuration's lock."""
    parameters = {"hash": target_hash}
    db.rows(SQL["set_first_hash"], parameters)
    if db.rows(SQL["deactivate_other"], parameters):
        db.rows(SQL["activate"], parameters)
        queue.enqueue(db, SYNC, db.records(Job, SQL["catalogs_to_sync"]), Priority.BULK, rearm=True)


def forget_limits(db: Queryable) -> None:
    """Forgets the wait and the request size that the current target has asked for."""
    db.rows(SQL["forget_limits"])


def note_validates(db: Queryable, target: int) -> None:
    db.rows(SQL["note_validates"], {"id": target})


class TargetGate(Gate):
    """Lets no job start while the worker's push URL is not in force, or while the target has asked for a wait.

    What it knows can be a second old, so a sync checks the target again when it loads its catalog.
    """

    def __init__(self, push_url: str, db: Queryable, most_seconds_paused: float = math.inf) -> None:
        """Once pauses add up to `most_seconds_paused`, jobs start in spite of them, and fail."""
        self.hash = hash_of(push_url)
        self._db = db
        self._seconds_left = most_seconds_paused
        self._lock = threading.RLock()
        self._is_in_force = False
        self._paused_until = self._ask_at = -math.inf

    @property
    def paused_for(self) -> float:
        return max(0.0, self._paused_until - time.monotonic())

    @property
    def is_worth_waiting(self) -> bool:
        return self._seconds_left >= 0

    def admit(self, allowed: Admission) -> Admission:
        if time.monotonic() >= self._ask_at:
            with self._lock:
                [target] = self._db.rows(SQL["in_force"])
                self._is_in_force = target.hash == self.hash
                self._set_pause(target.paused_for)
            self._ask_at = time.monotonic() + _ASK_EVERY_SECONDS
        must_wait = self.paused_for > 0 and self.is_worth_waiting
        return allowed if self._is_in_force and not must_wait else Admission(0)

    def note_pause(self, seconds: float) -> None:
        if seconds > self.paused_for:
            with self._lock:
                self._set_pause(seconds)

    def pause(self, seconds: float) -> None:
        """Makes every fetcher obey a Retry-After from the target."""
        seconds = min(seconds, LONGEST_PAUSE)
        with self._lock, suppress(DatabaseUnavailable):
            self.note_pause(seconds)
            self._db.rows(SQL["pause"], {"hash": self.hash, "seconds": seconds})

    def note_refused_size(self, size: int) -> None:
        self._db.rows(SQL["note_refused_size"], {"hash": self.hash, "size": size})

    def _set_pause(self, seconds: float) -> None:
        self._seconds_left -= max(0.0, seconds - self.paused_for)
        self._paused_until = time.monotonic() + seconds
