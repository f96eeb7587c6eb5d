"""A dataset is a name over runs. It points at one capture of each of its URLs, and moves once for each run."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from crawlerd.db.sql import Queryable, Statements, as_json, to_column
from crawlerd.errors import CrawlerdError
from crawlerd.ids import fingerprint
from crawlerd.site.model.document import Document
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import captures
from crawlerd.site.postgres.codec import Capture
from crawlerd.site.postgres.results import BYTES_PER_READ
from crawlerd.text import format_time

SQL = Statements(__file__)
_PAGES_PER_READ = 200
_BEFORE_ALL_IDS = "00000000-0000-0000-0000-000000000000"


class Dataset(NamedTuple):
    name: str
    keep_seconds: float | None
    """None if its older runs stay for `historySeconds`."""
    pages: int
    runs: int
    last_run: str | None
    last_run_at: datetime | None
    as_of_run: str | None
    """The last run that has moved it."""
    every_seconds: float | None
    next_run_at: datetime | None

    def to_json(self) -> dict[str, object]:
        return {
            name: format_time(each) if isinstance(each, datetime) else each
            for name, each in self._asdict().items()
        }


class Move(NamedTuple):
    """The results of a run that a dataset took in one step."""

    run_id: str
    after_place: int
    last_place: int
    is_stored: bool


def shape(plan: Plan) -> str:
    """Returns a hash of where a run starts and how far it goes. A run removes only pages of its own shape."""
    options = plan.options
    reach = (
        *(sorted(set(options.seeds)), sorted(set(options.sitemaps)), plan.hops, plan.credentials is not None),
        *(options.scope, options.follow_links, options.follow_refresh, options.robots_sitemaps),
        *(options.widen_on_redirect, options.requisites, options.render),
    )
    return fingerprint(as_json(reach))


def ensure(db: Queryable, name: str, keep: float) -> None:
    """Creates the dataset if it is new, and locks it until the transaction ends."""
    if db.rows(SQL["ensure"], {"name": name, "keep": float(keep) or None})[0].deleted:
        raise CrawlerdError(
            f"the dataset {name} is being deleted; to finish that: crawlerd runs --delete-dataset {name}"
        )


def set_schedule(db: Queryable, name: str, every: float, plan: object) -> None:
    db.rows(
        SQL["set_schedule"],
        {"name": name, "every": float(every) or None, "plan": as_json(plan) if every else None},
    )


def note_success(db: Queryable, name: str) -> None:
    db.rows(SQL["note_success"], {"name": name})


def listing(db: Queryable, name: str | None = None) -> list[Dataset]:
    return db.records(Dataset, SQL["list"], {"name": name})


def read_captures(db: Queryable, name: str, ids: Sequence[str]) -> list[Capture]:
    return db.records(Capture, SQL["read"], {"name": name, "ids": list(ids)})


def move(db: Queryable, name: str, run_id: str) -> None:
    """Makes an ended run's results the dataset's state, unless a later run has moved it. Call it in a transaction."""
    about = {"name": name, "id": run_id}
    if db.rows(SQL["lock_for_move"], about):
        for noted in db.rows(SQL["note_move"], about):
            captures.release(db, db.rows(SQL["move"], about | {"after": noted.after_place}))


def moves_since(db: Queryable, name: str, run_id: str) -> list[Move] | None:
    """Returns the moves after a run's first, or None if that run has never moved the dataset."""
    moves = db.records(Move, SQL["moves_since"], {"name": name, "id": to_column(run_id)})
    return moves[1:] if moves else None


def latest_documents(db: Queryable, name: str) -> Iterator[Document]:
    """Yields the dataset's last capture of each page, with its body."""
    after = _BEFORE_ALL_IDS
    while rows := db.records(
        Capture,
        SQL["page"],
        {"name": name, "after": after, "limit": _PAGES_PER_READ, "bytes": BYTES_PER_READ},
    ):
        yield from captures.with_bodies(db, rows)
        after = rows[-1].id
    if not db.rows(SQL["exists"], {"name": name}):
        raise CrawlerdError(f"the dataset {name} was deleted while it was being read")


def prune(db: Queryable, limit: int) -> bool:
    """Deletes a batch of the deleted datasets. Returns whether there may be more."""
    pages = db.rows(SQL["delete_pages"], {"limit": limit})
    captures.release(db, pages)
    db.rows(SQL["delete_empty"])
    return len(pages) == limit
