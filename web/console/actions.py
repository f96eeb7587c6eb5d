"""The buttons that change catalogs. Each does the same as the command with that name."""

from functools import partial
from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog import selection
from crawlerd.catalog.admin import acts, publishers, repairs
from crawlerd.catalog.admin.repairs import Grounds
from crawlerd.catalog.selection import Selection
from crawlerd.db.database import DatabaseUnavailable
from crawlerd.db.sql import Queryable
from crawlerd.errors import CrawlerdError

from ..access import CONSOLE
from ..context import Context
from ..replies import Refusal, param
from .catalog import find_catalog
from .pages import go_to, link, read_form

_REPAIRS: dict[str, acts.Work] = {
    "retry": repairs.retry,
    "unblock": repairs.unblock,
    "approve": repairs.approve,
}


class _Actions:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_post_catalog(self, req: Request, resp: Response, id: str, repair: str) -> None:
        catalog = find_catalog(self._database, id)
        self._perform(repair, catalog.selection, read_form(req))
        go_to(link(f"/catalogs/{catalog.id}"))

    def on_post_publisher(self, req: Request, resp: Response, repair: str) -> None:
        """Acts on a whole publisher, or on the one catalog or provider of it that the request names."""
        node, form = param(req, "node"), read_form(req)
        if publishers.find(self._database, node) is None and repair != "unblock":
            raise Refusal(404, "no publisher with that id")
        catalog_id = param(req, "catalog")
        provider_id = param(req, "provider") or _typed_provider(
            self._database, node, form.get("provider", "")
        )
        chosen = Selection((node,))
        if catalog_id:
            chosen = chosen._replace(catalogs=(catalog_id,))
        elif provider_id:
            chosen = chosen._replace(providers=(provider_id,))
        self._perform(repair, chosen, form)
        if publishers.find(self._database, node) is None:  # Only the removed block had named this publisher.
            go_to(link("/blocks"))
        go_to(link("/publisher", node=node))

    def on_post_approvals(self, req: Request, resp: Response) -> None:
        node, seen = param(req, "node"), read_form(req).get("seen")
        chosen = Selection((node,)) if node else Selection()

        def approve_if_seen(db: Queryable) -> None:
            waiting = repairs.awaiting_approval(db, chosen)
            if not waiting:  # The button was clicked twice.
                return
            if repairs.fingerprint_of(waiting) != seen:
                raise Refusal(409, f"the list has changed since you saw it, and now has {len(waiting):,}")
            acts.perform(db, acts.Act("approve", acts.CONSOLE), chosen, repairs.approve)

        self._database.transact(approve_if_seen)
        go_to(link("/approvals", node=node))

    def _perform(self, name: str, chosen: Selection, form: dict[str, str]) -> None:
        if name == "block":
            grounds = Grounds(form.get("reason", "no reason was given"), form.get("note", ""))
            self._transact(
                acts.Act(name, acts.CONSOLE, grounds), chosen, partial(repairs.block, grounds=grounds)
            )
        elif name == "resync":  # It makes its own transactions.
            acts.perform(self._database, acts.Act(name, acts.CONSOLE), chosen, repairs.resync)
        elif name == "unblock" and not _has_block(self._database, chosen):
            return  # The button was clicked twice.
        elif name in _REPAIRS:
            self._transact(acts.Act(name, acts.CONSOLE), chosen, _REPAIRS[name])
        else:
            raise Refusal(404, "not found")

    def _transact(self, act: acts.Act, chosen: Selection, work: acts.Work) -> None:
        try:
            self._database.transact(lambda db: acts.perform(db, act, chosen, work))
        except DatabaseUnavailable:
            raise
        except CrawlerdError as error:
            raise Refusal(409, str(error)) from None


def _typed_provider(db: Queryable, node: str, typed: str) -> str:
    """Drops spaces around a typed id, unless a provider really has them."""
    is_exact = typed and not selection.misses(db, Selection((node,), providers=(typed,)))
    return typed if is_exact else typed.strip()


def _has_block(db: Queryable, chosen: Selection) -> bool:
    """Whether a block names the selection or its whole publisher, or hides a catalog that it names."""
    blocks = repairs.blocks(db, Selection(chosen.nodes))
    return any(
        each.what.selection in (chosen, Selection(chosen.nodes)) or set(each.hides) & set(chosen.catalogs)
        for each in blocks
    )


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Actions(context)
    app.add_route(f"{CONSOLE}/catalogs/{{id}}/{{repair}}", resource, suffix="catalog")
    app.add_route(f"{CONSOLE}/publisher/{{repair}}", resource, suffix="publisher")
    app.add_route(f"{CONSOLE}/approvals/all", resource, suffix="approvals")
