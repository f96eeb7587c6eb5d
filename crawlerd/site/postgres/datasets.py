"""A dataset is a name over runs, with the last capture of each of its URLs."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from crawlerd import blobs
from crawlerd.blobs import Reference
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.errors import CrawlerdError
from crawlerd.ids import fingerprint
from crawlerd.site.model.document import Document
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import store
from crawlerd.site.postgres.captures import NewCapture
from crawlerd.site.postgres.codec import DocumentRow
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

    def to_json(self) -> dict[str, object]:
        return self._asdict() | {"last_run_at": format_time(self.last_run_at) if self.last_run_at else None}


class PageId(NamedTuple):
    dataset: str
    id: str


def shape(plan: Plan) -> str:
    """Returns a hash of all that decides which pages a run can reach. Its budgets do not."""
    options, config = plan.options, plan.config
    lists = (
        options.seeds,
        options.sitemaps,
        options.include,
        options.exclude,
        config.content_types,
        config.denied_hosts,
    )
    reach = (
        [sorted(set(each)) for each in lists],
        [options.scope, plan.hops, options.follow_links, options.follow_refresh, options.robots_sitemaps],
        [
            options.widen_on_redirect,
            config.max_links,
            config.skip_noindex,
            plan.credentials is not None,
            options.requisites,
            options.render,
        ],
    )
    return fingerprint(as_json(reach))


def ensure(db: Queryable, name: str, keep: float) -> None:
    """Creates the dataset if it is new, and locks it until the transaction ends."""
    if db.rows(SQL["ensure"], {"name": name, "keep": float(keep) or None})[0].deleted:
        raise CrawlerdError(
            f"the dataset {name} is being deleted; to finish that: crawlerd runs --delete-dataset {name}"
        )


def listing(db: Queryable, name: str | None = None) -> list[Dataset]:
    return db.records(Dataset, SQL["list"], {"name": name})


def read_rows(db: Queryable, wanted: Sequence[PageId]) -> list[DocumentRow | None]:
    rows = db.rows(SQL["read"], _ids(wanted))
    found = {PageId(row.dataset, row.id): store.row_of(row) for row in rows}
    return [found.get(each) for each in wanted]


def advance(db: Queryable, captures: Sequence[NewCapture]) -> None:
    """Makes captures that were just saved their datasets' latest."""
    latest = {PageId(each.dataset, each.row.id): each for each in captures if each.dataset}
    if not latest:
        return
    replaced = [row.blob for row in db.rows(SQL["lock"], _ids(list(latest))) if row.blob]
    db.rows(
        SQL["advance"],
        {"run_ids": [c.run_id for c in latest.values()], "keys": [c.key for c in latest.values()]},
    )
    blobs.refer(db, [Reference(each.row.blob, None, holds=1) for each in latest.values() if each.row.blob])
    blobs.release(db, replaced)


def forget(db: Queryable, pages: Sequence[PageId]) -> None:
    if pages:
        blobs.release(db, [row.blob for row in db.rows(SQL["forget"], _ids(pages)) if row.blob])


def latest_documents(db: Queryable, name: str) -> Iterator[Document]:
    """Yields the dataset's last capture of each page, with its body."""
    after = _BEFORE_ALL_IDS
    while rows := db.rows(
        SQL["page"], {"name": name, "after": after, "limit": _PAGES_PER_READ, "bytes": BYTES_PER_READ}
    ):
        yield from store.with_bodies(db, [store.row_of(row) for row in rows])
        after = rows[-1].id
    if not db.rows(SQL["exists"], {"name": name}):
        raise CrawlerdError(f"the dataset {name} was deleted while it was being read")


def prune(db: Queryable, limit: int) -> bool:
    """Deletes a batch of the deleted datasets. Returns whether there may be more."""
    pages = db.rows(SQL["delete_pages"], {"limit": limit})
    blobs.release(db, [row.blob for row in pages if row.blob])
    db.rows(SQL["delete_empty"])
    return len(pages) == limit


def _ids(pages: Sequence[PageId]) -> dict[str, object]:
    return {"datasets": [each.dataset for each in pages], "ids": [each.id for each in pages]}
