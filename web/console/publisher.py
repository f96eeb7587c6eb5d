"""The page of one publisher. The id is a query parameter, since it may contain any character."""

from functools import partial
from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog import selection
from crawlerd.catalog.admin import browse, health, publishers, repairs, status
from crawlerd.catalog.admin.explain import Explanation, explain
from crawlerd.catalog.selection import Selection
from crawlerd.db.paging import Window

from ..access import CONSOLE
from ..context import Context
from ..replies import Refusal, param
from .catalog import retry_notice
from .lists import SHORT, page_of, slice_of
from .pages import render, search_text


class _Explanation:
    def __init__(self, context: Context) -> None:
        self._context = context

    def on_get(self, req: Request, resp: Response) -> None:
        node, text = param(req, "node").strip(), search_text(req)
        with self._context.waiting():
            found = (
                explain(self._context.database, node, param(req, "catalog"), text)
                if node
                else Explanation([], [])
            )
        causes = page_of(req, partial(slice_of, found.causes), "causes", SHORT)
        render(
            req,
            resp,
            "explain",
            node=node,
            q=text,
            causes=causes,
            page=page_of(req, partial(slice_of, found.items)),
        )


class _Publisher:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_get(self, req: Request, resp: Response) -> None:
        db, node = self._database, param(req, "node")
        publisher = publishers.find(db, node)
        if publisher is None:
            raise Refusal(404, "no publisher with that id")
        chosen = Selection((node,))
        blocks = repairs.blocks(db, chosen)
        idle = [each.what.selection for each in blocks if not each.hides][:SHORT]
        render(
            req,
            resp,
            "publisher",
            publisher=publisher,
            lags=status.lags(db, chosen),
            misses=[message for each in idle for message in selection.misses(db, each)[-1:]],
            notice=retry_notice(db, chosen),
            takedowns=health.waiting_takedowns(db, Window(0), node_id=node).total,
            problems=page_of(req, partial(health.problems, db, node_id=node), "problems", SHORT),
            indexes=page_of(req, partial(publishers.indexes, db, node), "indexes", SHORT),
            blocks=page_of(req, partial(slice_of, blocks), "blocks", SHORT),
            feedback=page_of(req, partial(browse.feedback, db, chosen), "feedback", SHORT),
        )


def add_routes(app: App[Any, Any], context: Context) -> None:
    app.add_route(f"{CONSOLE}/publisher", _Publisher(context))
    app.add_route(f"{CONSOLE}/explain", _Explanation(context))
