"""Publishers, catalogs, and one catalog with its repairs."""

import uuid
from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog.rules.state import STATES
from crawlerd.catalog.store import acts, browse, feedback, repairs
from crawlerd.catalog.store.selection import Selection
from crawlerd.db.sql import from_column

from ..access import CONSOLE
from ..context import Context
from ..replies import Refusal, param
from .pages import PAGE_SIZE, go_to, link, paged, render

_REPAIRS = {"retry": repairs.retry, "resync": repairs.resync}
_FEEDBACK_SHOWN = 20


def _row_id(text: str) -> uuid.UUID:
    try:
        return uuid.UUID(text)
    except ValueError:
        raise Refusal(404, "no catalog with that id") from None


class _Catalogs:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_get_publishers(self, req: Request, resp: Response) -> None:
        text = param(req, "q").strip()
        rows, last = paged(browse.publishers(self._database, text, param(req, "after"), PAGE_SIZE + 1))
        following = last and link("/publishers", q=text, after=last.node_id)
        render(req, resp, "publishers", rows=rows, text=text, following=following)

    def on_get(self, req: Request, resp: Response) -> None:
        text, node, state, after = (param(req, name) for name in ("q", "node", "state", "after"))
        found = browse.catalogs(
            self._database, text.strip(), node, state, _row_id(after) if after else None, PAGE_SIZE + 1
        )
        rows, last = paged(found)
        render(
            req,
            resp,
            "catalogs",
            rows=rows,
            chosen={"text": text, "node": node, "state": state},
            states=("failing", *STATES),
            following=last and link("/catalogs", q=text, node=node, state=state, after=last.id),
            feedback=self._feedback(node, None) if node else [],
        )

    def on_get_one(self, req: Request, resp: Response, id: str) -> None:
        catalog = self._find(id)
        render(
            req,
            resp,
            "catalog",
            catalog=catalog,
            history=browse.history(self._database, _row_id(id), PAGE_SIZE),
            feedback=self._feedback(catalog.node_id, from_column(catalog.catalog_id)),
            done=param(req, "done"),
        )

    def on_post_repair(self, req: Request, resp: Response, id: str, repair: str) -> None:
        if repair not in _REPAIRS:
            raise Refusal(404, "not found")
        catalog = self._find(id)
        chosen = Selection((catalog.node_id,), (from_column(catalog.catalog_id),))
        act = acts.Act(repair, acts.CONSOLE)
        count = self._database.transact(lambda db: acts.perform(db, act, chosen, _REPAIRS[repair]))
        go_to(link(f"/catalogs/{catalog.id}", done=repair if count else "nothing"))

    def _find(self, row_id: str) -> Any:
        if (catalog := browse.catalog(self._database, _row_id(row_id))) is None:
            raise Refusal(404, "no catalog with that id")
        return catalog

    def _feedback(self, node_id: str, catalog_id: str | None) -> Any:
        return feedback.page(self._database, node_id, catalog_id, None, _FEEDBACK_SHOWN)["items"]


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Catalogs(context)
    app.add_route(f"{CONSOLE}/publishers", resource, suffix="publishers")
    app.add_route(f"{CONSOLE}/catalogs", resource)
    app.add_route(f"{CONSOLE}/catalogs/{{id}}", resource, suffix="one")
    app.add_route(f"{CONSOLE}/catalogs/{{id}}/{{repair}}", resource, suffix="repair")
