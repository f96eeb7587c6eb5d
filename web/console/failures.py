"""Everything that `crawlerd status --failing` lists."""

from functools import partial
from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog.admin import health, status

from ..access import CONSOLE
from ..context import Context
from ..replies import param
from .lists import page_of
from .pages import render


class _Failures:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_get(self, req: Request, resp: Response) -> None:
        kind = param(req, "kind")
        page = page_of(req, partial(health.problems, self._database, kind=kind))
        render(req, resp, "failures", page=page, kind=kind, counts=status.failure_counts(self._database))


def add_routes(app: App[Any, Any], context: Context) -> None:
    app.add_route(f"{CONSOLE}/failures", _Failures(context))
