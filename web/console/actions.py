"""The buttons that change catalogs. Each does the same as the command with that name."""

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
from .pages import actor, go_to, link, read_form


class _Actions:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_post_catalog(self, req: Request, resp: Response, id: str, repair: str) -> None:
        catalog = find_catalog(self._database, id)
        self._perform(_act(req, repair, read_form(req)), catalog.selection)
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
        self._perform(_act(req, repair, form), chosen)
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
            acts.perform(db, acts.Act("approve", actor(req)), chosen, repairs.approve)

        self._database.transact(approve_if_seen)
        go_to(link("/approvals", node=node))

    def _perform(self, act: acts.Act, chosen: Selection) -> None:
        if act.name not in acts.NAMES or act.name == "reset":
            raise Refusal(404, "not found")
        if act.name == "unblock" and not _has_block(self._database, chosen):
            return  # The button was clicked twice.
        try:
            acts.run(self._database, act, chosen, may_be_unknown=True)
        except DatabaseUnavailable:
            raise
        except CrawlerdError as error:
            raise Refusal(409, str(error)) from None


def _act(req: Request, name: str, form: dict[str, str]) -> acts.Act:
    grounds = (
        Grounds(form.get("reason", "no reason was given"), form.get("note", ""))
        if name == "block"
        else Grounds("")
    )
    return acts.Act(name, actor(req), grounds)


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
