"""The console: server-rendered pages for operators."""

from typing import Any

from falcon import App

from ..context import Context
from . import catalogs, entrance, overview, runs
from .pages import send_refusal

__all__ = ["add_routes", "send_refusal"]


def add_routes(app: App[Any, Any], context: Context) -> None:
    for section in (entrance, overview, catalogs, runs):
        section.add_routes(app, context)
