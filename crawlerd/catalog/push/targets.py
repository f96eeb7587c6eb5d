"""The Discovery services that crawlerd has delivered to, of which one is in force."""

from crawlerd.catalog.kinds import SYNC
from crawlerd.db import queue
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements
from crawlerd.ids import fingerprint
from crawlerd.text import without_credentials

SQL = Statements(__file__)


def hash_of(push_url: str) -> str:
    """Names a target by its push URL without credentials, so that a new password makes no new target."""
    return fingerprint("target", without_credentials(push_url))


def in_force(db: Queryable) -> str | None:
    """The hash of the target in force, or None until a worker or a pass has named the first."""
    found: str | None = db.rows(SQL["in_force"])[0].hash
    return found


def adopt(db: Queryable, target_hash: str) -> None:
    """Puts a target in force. If another was, every catalog is queued. Call it under the scope's lock."""
    about = {"hash": target_hash}
    db.rows(SQL["name_first"], about)
    if db.rows(SQL["leave_other"], about):
        db.rows(SQL["enter"], about)
        queue.enqueue(db, SYNC, db.records(Job, SQL["concerned"]), rearm=True)
