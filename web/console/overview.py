"""The overview page, which says whether everything is in sync, and if not, why."""

from typing import Any, NamedTuple

from falcon import App, Request, Response

from crawlerd.catalog.admin import browse, config_agreement, health, repairs, status
from crawlerd.catalog.audit import audits
from crawlerd.catalog.kinds import LIST, POLL, SYNC
from crawlerd.catalog.push.delivery import STATES
from crawlerd.catalog.selection import Selection
from crawlerd.db import checkup, leadership, queue
from crawlerd.db.paging import Window
from crawlerd.db.sql import Queryable

from ..access import CONSOLE
from ..context import Context
from .pages import go_to, link, render

_PROBLEMS_SHOWN = Window(5)
"""The limit applies to each kind of failure, so that one kind cannot push the others off the page."""
_LATE_SECONDS = 300
_MINUTES = 60
_LOWEST_FAILED_BAR = 3.0


class _Bar(NamedTuple):
    """One minute of the chart. Its heights are percentages."""

    minute: health.Minute
    failed: float
    synced: float


class _Overview:
    def __init__(self, context: Context) -> None:
        self._context = context

    def on_get(self, req: Request, resp: Response) -> None:
        db = self._context.database
        # The queue is read before the failures, so a sync that fails in between is seen in one of them.
        census = queue.census(db)
        problems = {kind: health.problems(db, _PROBLEMS_SHOWN, kind=kind) for kind in status.FAILURE_KINDS}
        problem_count = sum(found.total for found in problems.values())
        nodes, states = leadership.nodes(db), status.states(db)
        has_catalogs = self._context.settings.syncs_catalogs or bool(states)
        poll_waits = [row.oldest_age for row in census if row.kind in (LIST, POLL)]
        render(
            req,
            resp,
            "overview",
            nodes=nodes,
            is_read_only=db.transact(checkup.facts).is_read_only,
            conflicts={each.node_id: each.differences for each in config_agreement.conflicts(db)},
            has_leader=_has_leader(nodes, "catalog" if has_catalogs else "web"),
            has_catalogs=has_catalogs,
            census=census,
            waiting=sum(row.queued for row in census if row.kind == SYNC),
            poll_wait=max(poll_waits, default=0),
            late_after=_LATE_SECONDS,
            states=dict.fromkeys(STATES, 0) | states,
            takedowns=status.takedowns_waiting(db),
            blocks=len(repairs.blocks(db, Selection())),
            indexes=status.indexes(db),
            problems=problems,
            problem_count=problem_count,
            failing_catalogs=_count_failing(db) if problem_count else 0,
            audit=audits.overview(db),
            confirmed_at=health.last_confirmed(db),
            bars=_bars(health.activity(db, _MINUTES)),
        )

    def on_get_slash(self, req: Request, resp: Response) -> None:
        go_to(link(""))


def _has_leader(nodes: list[leadership.Node], duty: str) -> bool:
    return any(node.alive and duty in node.leads for node in nodes)


def _count_failing(db: Queryable) -> int:
    return browse.catalogs(db, browse.CatalogFilter(state="failing"), Window(0)).total


def _bars(minutes: list[health.Minute]) -> list[_Bar]:
    peak = max(1, *(minute.total for minute in minutes))
    bars = []
    for minute in minutes:
        failed = max(100 * minute.failed / peak, _LOWEST_FAILED_BAR) if minute.failed else 0
        bars.append(_Bar(minute, failed, min(100 * minute.synced / peak, 100 - failed)))
    return bars


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Overview(context)
    app.add_route(CONSOLE, resource)
    app.add_route(f"{CONSOLE}/", resource, suffix="slash")
