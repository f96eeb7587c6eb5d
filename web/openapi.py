"""GET /openapi.json."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from falcon import App, Request, Response

from crawlerd import __version__

from .context import Context
from .proxy import public_path
from .replies import send_json


def describe(crawl_path: str) -> dict[str, Any]:
    """Returns the document in openapi.yaml, with the catalog routes under this node's prefix."""
    document: dict[str, Any] = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8"))
    document["info"]["version"] = __version__
    document["paths"] = {
        path.replace("/crawl/", crawl_path, 1): operations
        for path, operations in document["paths"].items()
        if crawl_path or not path.startswith("/crawl/")
    }
    for path, item in document["paths"].items():
        for method in item.keys() - {"parameters"}:
            words = re.findall("[a-z]+", path.removeprefix("/v1").replace("{", "by/"), re.IGNORECASE)
            item[method] = item[method] | {"operationId": "_".join((method, *words))}
    return document


class _Description:
    def __init__(self, context: Context) -> None:
        self._crawl_path = context.settings.crawl_path

    @cached_property
    def _document(self) -> dict[str, Any]:
        return describe(self._crawl_path)

    def on_get(self, req: Request, resp: Response) -> None:
        document = self._document
        if prefix := public_path(""):
            document = {**document, "servers": [{"url": prefix}]}
        send_json(resp, document)


def add_routes(app: App[Any, Any], context: Context) -> None:
    app.add_route("/openapi.json", _Description(context))
