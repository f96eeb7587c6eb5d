"""The Discovery services that crawlerd has delivered to, called targets. Exactly one is current ("in force")."""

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
    """The hash of the target in force, or None until a worker or `crawlerd sync` has stored the first."""
    found: str | None = db.rows(SQL["in_force"])[0].hash
    return found


def adopt(db: Queryable, target_hash: str) -> None:
    """Makes a target current, and queues every catalog if that is a change. Needs the configuration's lock."""
    parameters = {"hash": target_hash}
    db.rows(SQL["set_first_hash"], parameters)
    if db.rows(SQL["deactivate_other"], parameters):
        db.rows(SQL["activate"], parameters)
        queue.enqueue(db, SYNC, db.records(Job, SQL["catalogs_to_sync"]), rearm=True)
