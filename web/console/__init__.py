"""The console: server-rendered pages for operators."""

from typing import Any

from falcon import App

from ..context import Context
from . import (
    actions,
    approvals,
    audits,
    blocks,
    catalog,
    catalogs,
    entrance,
    failures,
    overview,
    publisher,
    publishers,
    revisions,
    runs,
)
from .entrance import FrontDoor
from .pages import send_refusal

__all__ = ["FrontDoor", "add_routes", "send_refusal"]


def add_routes(app: App[Any, Any], context: Context) -> None:
    for page in (failures, approvals, audits, blocks, publishers, publisher, catalog, revisions, actions):
        page.add_routes(app, context)
    for section in (entrance, overview, catalogs, runs):
        section.add_routes(app, context)
