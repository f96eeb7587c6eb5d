"""The console's queries about catalogs. Ids in the rows are in column form (see `to_column`)."""

import uuid
from datetime import datetime
from typing import NamedTuple

from crawlerd.catalog.admin import any_case, status
from crawlerd.catalog.formats.faults import CODES
from crawlerd.catalog.selection import Selection
from crawlerd.db.paging import PagedStatement, Slice, Window
from crawlerd.db.sql import Queryable, Statements, from_column, to_column

SQL = Statements(__file__, status.SQL)


class CatalogFilter(NamedTuple):
    """Which catalogs to list. An empty field matches every catalog."""

    text: str = ""
    """Part of a catalog's id, its publisher's, its provider's or the one in Discovery, in any case."""
    node_id: str = ""
    state: str = ""
    """A state, or `failing`."""


class FoundCatalog(NamedTuple):
    id: str
    node_id: str
    catalog_id: str
    provider_id: str | None
    other_ids: list[str]
    """The ids that the catalog holds in Discovery besides its own."""
    state: str
    reason: str | None
    """The code that says why the catalog is off sale or failing."""
    is_failing: bool
    synced_version: int | None
    updated_at: datetime | None


class CatalogDetails(NamedTuple):
    """What the console shows of one catalog beyond its status."""

    id: str
    node_id: str
    catalog_id: str
    provider_id: str | None
    shown_as: list[str]
    network_ids: list[str]
    entry_version: int | None
    key_id: str | None
    missing_since: datetime | None
    acked_revision: int | None
    is_failing: bool
    refusal: str | None
    error: str | None
    """The last sync's error, unless that was a block."""
    audit_error: str | None
    takedown_cause: str | None
    """Set while a takedown waits for approval."""
    is_running: bool
    is_pending: bool
    """Whether a sync, or the poll that a retry starts, is queued for its first attempt or is running."""

    @property
    def selection(self) -> Selection:
        return Selection((self.node_id,), (from_column(self.catalog_id),))


class RevisionRow(NamedTuple):
    """A revision that is still stored."""

    number: int
    previous: int | None
    seen_at: datetime
    version: int
    size: int


class FeedbackRow(NamedTuple):
    """One row of a publisher's feedback."""

    last_at: datetime
    times: int
    code: str
    catalog_id: str
    message: str
    url: str
    expected: str
    found: str
    resolved_at: datetime | None

    @property
    def fix(self) -> str:
        """Empty for a code that only a newer node knows."""
        return CODES[self.code].fix if self.code in CODES else ""


def catalogs(db: Queryable, search: CatalogFilter, window: Window) -> Slice[FoundCatalog]:
    parameters = {
        "pattern": any_case.pattern(to_column(search.text)),
        "node_id": to_column(search.node_id),
        "state": to_column(search.state),
    }
    return PagedStatement(SQL, "found", FoundCatalog).read(db, parameters, window)


def catalog(db: Queryable, row_id: uuid.UUID) -> CatalogDetails | None:
    rows = db.rows(SQL["catalog"], {"id": row_id})
    return CatalogDetails(**rows[0]._asdict()) if rows else None


def revisions(db: Queryable, row_id: str, window: Window) -> Slice[RevisionRow]:
    """A catalog's revisions, newest first."""
    return PagedStatement(SQL, "revisions", RevisionRow).read(db, {"id": row_id}, window)


def feedback(db: Queryable, chosen: Selection, window: Window) -> Slice[FeedbackRow]:
    """The feedback for the chosen nodes, newest first."""
    return PagedStatement(SQL, "feedback", FeedbackRow).read(db, chosen.columns, window)
