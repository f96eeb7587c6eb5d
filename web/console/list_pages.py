"""The pages that each show one list: catalogs, publishers, failures, approvals, blocks and audits."""

from functools import partial
from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog.admin import browse, health, publishers, repairs, status
from crawlerd.catalog.audit import audits
from crawlerd.catalog.audit.findings import AuditResult
from crawlerd.catalog.push.delivery import STATES
from crawlerd.catalog.selection import Selection

from ..access import CONSOLE
from ..context import Context
from ..replies import Refusal, param
from .lists import page_of, slice_of
from .pages import render, search_text


class _ListPages:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_get_catalogs(self, req: Request, resp: Response) -> None:
        search = browse.CatalogFilter(search_text(req), param(req, "node"), param(req, "state"))
        page = page_of(req, partial(browse.catalogs, self._database, search))
        render(req, resp, "catalogs", page=page, search=search, states=("failing", *STATES))

    def on_get_publishers(self, req: Request, resp: Response) -> None:
        text = search_text(req)
        page = page_of(req, partial(publishers.matching, self._database, text))
        render(req, resp, "publishers", page=page, text=text)

    def on_get_failures(self, req: Request, resp: Response) -> None:
        kind = param(req, "kind")
        page = page_of(req, partial(health.problems, self._database, kind=kind))
        render(req, resp, "failures", page=page, kind=kind, counts=status.failure_counts(self._database))

    def on_get_approvals(self, req: Request, resp: Response) -> None:
        node = param(req, "node")
        page = page_of(req, partial(health.waiting_takedowns, self._database, node_id=node))
        seen = repairs.fingerprint_of(
            repairs.awaiting_approval(self._database, Selection((node,) if node else ()))
        )
        render(req, resp, "approvals", page=page, node=node, seen=seen)

    def on_get_lag(self, req: Request, resp: Response) -> None:
        render(req, resp, "lag", page=page_of(req, partial(slice_of, status.lags(self._database))))

    def on_get_blocks(self, req: Request, resp: Response) -> None:
        blocks = repairs.blocks(self._database, Selection())
        render(req, resp, "blocks", page=page_of(req, partial(slice_of, blocks)))

    def on_get_audits(self, req: Request, resp: Response) -> None:
        db, result = self._database, _chosen_result(req)
        page = page_of(req, partial(health.audited, db, result))
        audit, confirmed_at = audits.overview(db), health.last_confirmed(db)
        render(req, resp, "audits", page=page, result=result, audit=audit, confirmed_at=confirmed_at)


def _chosen_result(req: Request) -> AuditResult | None:
    typed = param(req, "result")
    try:
        return AuditResult(typed) if typed else None
    except ValueError:
        raise Refusal(400, f"result must be one of {', '.join(AuditResult)}") from None


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _ListPages(context)
    for name in ("catalogs", "publishers", "failures", "approvals", "blocks", "audits", "lag"):
        app.add_route(f"{CONSOLE}/{name}", resource, suffix=name)
