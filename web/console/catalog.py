"""The page of one catalog, with its state, revisions and history."""

import uuid
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from falcon import App, Request, Response

from crawlerd.catalog.admin import browse, health, repairs, status
from crawlerd.catalog.archive import history, reads
from crawlerd.catalog.selection import Selection
from crawlerd.db.sql import Queryable, from_column
from crawlerd.text import some_of

from ..access import CONSOLE
from ..context import Context
from ..replies import Refusal
from .lists import SHORT, page_of
from .pages import render

_EVENTS_SHOWN = 20
_JUST_NOW = timedelta(seconds=15)
_RETRY_SHOWN_FOR = timedelta(minutes=1)
_QUEUED = {
    "retry": "Queued for another try.",
    "resync": "Queued to be pushed again.",
    "block": "Queued to be hidden.",
    "unblock": "Queued to be restored.",
    "approve": "Queued to be taken off sale.",
}


class _HistoryLine(NamedTuple):
    """An event in the words of `crawlerd history`."""

    at: datetime
    badge: str
    headline: str
    details: list[str]
    error: str | None


def find_catalog(db: Queryable, row_id: str) -> browse.CatalogDetails:
    try:
        catalog = browse.catalog(db, uuid.UUID(row_id))
    except ValueError:
        catalog = None
    if catalog is None:
        raise Refusal(404, "no catalog with that id")
    return catalog


class _Catalog:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_get(self, req: Request, resp: Response, id: str) -> None:
        db = self._database
        catalog = find_catalog(db, id)
        [catalog_status] = status.of_chosen(db, catalog.selection)
        events = page_of(req, partial(reads.newest_first, db, catalog.selection), "history", _EVENTS_SHOWN)
        is_newest = bool(events.rows) and events.offset == 0
        render(
            req,
            resp,
            "catalog",
            catalog=catalog,
            status=catalog_status,
            notice=(_notice(catalog, events.rows[0]) if is_newest else "")
            or retry_notice(db, catalog.selection),
            blocks=_blocks_on(db, catalog),
            revisions=page_of(req, partial(browse.revisions, db, catalog.id), "revisions", SHORT),
            history=events,
            lines=[_line(event) for event in events.rows],
            feedback=page_of(req, partial(browse.feedback, db, catalog.selection), "feedback", SHORT),
        )


def _line(event: history.HistoryRow) -> _HistoryLine:
    headline, *details = history.describe(history.as_json(event._replace(error=None)))
    if event.kind == "fault" and event.outcome is None:
        badge = "notice"
    elif event.kind in ("push", "fault"):
        badge = event.outcome or event.kind
    else:
        badge = event.kind
    return _HistoryLine(event.at, badge, headline, details, event.error)


def _notice(catalog: browse.CatalogDetails, newest: history.HistoryRow) -> str:
    """The notice about the operator's last action. It comes from stored state, so it disappears after the sync."""
    act = newest.detail.get("act")
    if newest.kind != "act" or act not in _QUEUED:
        return ""
    if newest.detail["count"]:
        return _QUEUED[act] if catalog.is_pending else ""
    if datetime.now(UTC) - newest.at < _JUST_NOW:
        return f"There was nothing to {act}."
    return ""


def retry_notice(db: Queryable, chosen: Selection) -> str:
    """Says what came of a retry in the last minute."""
    retries = [each for each in reads.history(db, chosen, _EVENTS_SHOWN) if each.detail.get("act") == "retry"]
    if not retries or datetime.now(UTC) - retries[-1].at > _RETRY_SHOWN_FOR:
        return ""
    if health.is_retrying(db, chosen):
        return _QUEUED["retry"]
    if failures := status.failures(db, chosen=chosen):
        return f"It was tried again, and still fails: {some_of({each.code for each in failures})}."
    return "It was tried again, and nothing is failing."


def _blocks_on(db: Queryable, catalog: browse.CatalogDetails) -> list[repairs.ListedBlock]:
    node = catalog.node_id
    names = {
        repairs.BlockedIds(node),
        repairs.BlockedIds(node, catalog_id=from_column(catalog.catalog_id)),
        repairs.BlockedIds(node, provider_id=from_column(catalog.provider_id or "")),
    }
    of_node = repairs.blocks(db, catalog.selection._replace(catalogs=()))
    return [block for block in of_node if block.what in names]


def add_routes(app: App[Any, Any], context: Context) -> None:
    app.add_route(f"{CONSOLE}/catalogs/{{id}}", _Catalog(context))
