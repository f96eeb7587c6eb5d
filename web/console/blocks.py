"""The blocks in force."""

from functools import partial
from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog.admin import repairs
from crawlerd.catalog.selection import Selection

from ..access import CONSOLE
from ..context import Context
from .lists import page_of, stretch_of
from .pages import render


class _Blocks:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_get(self, req: Request, resp: Response) -> None:
        blocks = repairs.blocks(self._database, Selection())
        render(req, resp, "blocks", page=page_of(req, partial(stretch_of, blocks)))


def add_routes(app: App[Any, Any], context: Context) -> None:
    app.add_route(f"{CONSOLE}/blocks", _Blocks(context))
