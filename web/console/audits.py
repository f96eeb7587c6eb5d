"""What audits have found in Discovery."""

from functools import partial
from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog.admin import health
from crawlerd.catalog.audit import audits
from crawlerd.catalog.audit.findings import AuditResult

from ..access import CONSOLE
from ..context import Context
from ..replies import Refusal, param
from .lists import page_of
from .pages import render


class _Audits:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_get(self, req: Request, resp: Response) -> None:
        db, result = self._database, _chosen_result(req)
        render(
            req,
            resp,
            "audits",
            page=page_of(req, partial(health.audited, db, result)),
            result=result,
            audit=audits.overview(db),
            confirmed_at=health.last_confirmed(db),
        )


def _chosen_result(req: Request) -> AuditResult | None:
    typed = param(req, "result")
    try:
        return AuditResult(typed) if typed else None
    except ValueError:
        raise Refusal(400, f"result must be one of {', '.join(AuditResult)}") from None


def add_routes(app: App[Any, Any], context: Context) -> None:
    app.add_route(f"{CONSOLE}/audits", _Audits(context))
