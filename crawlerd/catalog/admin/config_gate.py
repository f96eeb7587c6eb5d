"""What a worker does while its target or scope is not the one in force."""

import logging
import time
from collections.abc import Callable

from crawlerd.catalog import shared_config
from crawlerd.catalog.admin import config_agreement
from crawlerd.config.settings import Settings
from crawlerd.db.queue import Admission
from crawlerd.db.sql import Queryable

log = logging.getLogger(__name__)

_ASK_EVERY_SECONDS = 1.0


class TargetGate:
    """Keeps a fetcher with another target from leasing syncs, which would only delay those that may push.

    Its answer can be a second old. The sync itself checks the target before it pushes.
    """

    def __init__(self, settings: Settings, db: Queryable, admit: Callable[[int], Admission]) -> None:
        self._settings = settings
        self._db = db
        self._admit = admit
        self._has_target = False
        self._ask_at = float("-inf")

    def admit(self, free: int) -> Admission:
        if time.monotonic() >= self._ask_at:
            self._has_target = config_agreement.has_target(self._db, self._settings)
            self._ask_at = time.monotonic() + _ASK_EVERY_SECONDS
        return self._admit(free) if self._has_target else Admission(0)


class ConflictLog:
    """Logs how this node's configuration differs from the one in force, once for each change."""

    def __init__(self, settings: Settings) -> None:
        self._wish = config_agreement.wish_of(settings)
        self._logged: list[str] = []

    def check(self, db: Queryable) -> None:
        current = config_agreement.in_force(db)
        found = shared_config.differences(self._wish, current)
        if found == self._logged:
            return
        self._logged = found
        if not found:
            log.info("this node's configuration is in force again")
            return
        effect = "follows the scope in force" if self._wish.target == current.target else "pushes nothing"
        log.warning(
            "this node disagrees with the worker that started last, and %s: %s", effect, "; ".join(found)
        )
