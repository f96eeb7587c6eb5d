"""The takedowns that the brake holds."""

from functools import partial
from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog.admin import health

from ..access import CONSOLE
from ..context import Context
from ..replies import param
from .lists import page_of
from .pages import render


class _Approvals:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_get(self, req: Request, resp: Response) -> None:
        node = param(req, "node")
        page = page_of(req, partial(health.waiting_takedowns, self._database, node_id=node))
        render(req, resp, "approvals", page=page, node=node)


def add_routes(app: App[Any, Any], context: Context) -> None:
    app.add_route(f"{CONSOLE}/approvals", _Approvals(context))
