"""The console: server-rendered pages for operators."""

from typing import Any

from falcon import App

from ..context import Context
from . import actions, catalog, list_pages, overview, publisher, revisions, runs, sign_in
from .pages import send_refusal
from .sign_in import RootRedirect

__all__ = ["RootRedirect", "add_routes", "send_refusal"]


def add_routes(app: App[Any, Any], context: Context) -> None:
    for module in (sign_in, overview, list_pages, publisher, catalog, revisions, actions, runs):
        module.add_routes(app, context)
