"""Is everything in sync, and if not, why?"""

from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog.store import SYNC, browse, fleet, status
from crawlerd.db import leadership, queue

from ..access import CONSOLE
from ..context import Context
from .pages import go_to, link, render

_FAILURES_SHOWN = 20
_MINUTES = 60


class _Overview:
    def __init__(self, context: Context) -> None:
        self._context = context

    def on_get(self, req: Request, resp: Response) -> None:
        db = self._context.database
        nodes, census, states = leadership.nodes(db), queue.census(db), status.states(db)
        failures = status.failures(db, _FAILURES_SHOWN + 1)
        has_catalogs = self._context.settings.syncs_catalogs or bool(states)
        duty = "catalog" if has_catalogs else "web"
        render(
            req,
            resp,
            "overview",
            nodes=nodes,
            dissent={each.node_id: each.differences for each in fleet.dissenters(db)},
            has_leader=any(node.alive and duty in node.leads for node in nodes),
            has_catalogs=has_catalogs,
            census=census,
            waiting=sum(row.queued for row in census if row.kind == SYNC),
            states=states,
            takedowns=status.takedowns_waiting(db),
            indexes=status.indexes(db),
            failures=failures[:_FAILURES_SHOWN],
            more_failures=len(failures) > _FAILURES_SHOWN,
            minutes=browse.activity(db, _MINUTES),
        )

    def on_get_slash(self, req: Request, resp: Response) -> None:
        go_to(link(""))


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Overview(context)
    app.add_route(CONSOLE, resource)
    app.add_route(f"{CONSOLE}/", resource, suffix="slash")
