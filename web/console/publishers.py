"""The list of publishers, with how fresh each one is."""

from functools import partial
from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog.admin import publishers

from ..access import CONSOLE
from ..context import Context
from .lists import page_of
from .pages import render, search_text


class _Publishers:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_get(self, req: Request, resp: Response) -> None:
        text = search_text(req)
        page = page_of(req, partial(publishers.matching, self._database, text))
        render(req, resp, "publishers", page=page, text=text)


def add_routes(app: App[Any, Any], context: Context) -> None:
    app.add_route(f"{CONSOLE}/publishers", _Publishers(context))
