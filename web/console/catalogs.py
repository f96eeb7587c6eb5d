"""The list of catalogs, and its search."""

from functools import partial
from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog.admin import browse
from crawlerd.catalog.push.delivery import STATES

from ..access import CONSOLE
from ..context import Context
from ..replies import param
from .lists import page_of
from .pages import render, search_text


class _Catalogs:
    def __init__(self, context: Context) -> None:
        self._database = context.database

    def on_get(self, req: Request, resp: Response) -> None:
        search = browse.CatalogFilter(search_text(req), param(req, "node"), param(req, "state"))
        page = page_of(req, partial(browse.catalogs, self._database, search))
        render(req, resp, "catalogs", page=page, search=search, states=("failing", *STATES))


def add_routes(app: App[Any, Any], context: Context) -> None:
    app.add_route(f"{CONSOLE}/catalogs", _Catalogs(context))
