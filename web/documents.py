"""The routes that read what web crawls have stored."""

import re
from contextlib import suppress
from typing import Any, get_args

from falcon import App, Request, Response

from crawlerd.net.errors import Forbidden
from crawlerd.net.target import RequestTarget
from crawlerd.site.durable import robots
from crawlerd.site.formats.robots import Robots, product_token
from crawlerd.site.formats.urls import InvalidUrl, normalize_url
from crawlerd.site.model.document import Change, Document
from crawlerd.site.postgres import results, store
from crawlerd.site.postgres.results import Pager, ResultFilter
from crawlerd.site.store import document_id
from crawlerd.text import is_printable

from .context import Context
from .replies import TEXT, Refusal, bad_value, check_params, page_size, param, place_cursor, send_json
from .runs import find_run


def wanted_changes(req: Request) -> list[str]:
    """Reads `change`, which may be repeated or hold commas. An empty list means all."""
    typed = ",".join(req.get_param_as_list("change") or ())
    changes = typed.replace(",", " ").split()
    if not set(changes) <= set(get_args(Change)):
        raise bad_value(f"change: expected any of {', '.join(get_args(Change))}")
    return changes


def send_body(resp: Response, document: Document) -> None:
    """Sends a document as an attachment, since a stranger's page must never run with this server's origin."""
    if document.raw is None:
        raise Refusal(410, "that document's body has expired or was never stored")
    resp.content_type = TEXT if document.charset else "application/octet-stream"
    resp.set_header("Content-Disposition", "attachment")
    resp.set_header("Content-Security-Policy", "sandbox; default-src 'none'")
    resp.set_header("X-Original-Content-Type", document.content_type)
    resp.data = document.body


def _is_parseable(url: str) -> bool:
    if not is_printable(url):
        return False
    if re.match("https?://[^/]", url, re.IGNORECASE):
        try:
            RequestTarget.parse(url)
        except Forbidden:
            return False
    return True


class _Documents:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database

    def on_get(self, req: Request, resp: Response) -> None:
        if not (typed := param(req, "url").strip()):
            raise Refusal(400, "url query parameter is required", detail="url: expected a URL")
        try:
            url = normalize_url(typed)
        except InvalidUrl as error:
            message = f"url is not fetchable: {error}" if _is_parseable(typed) else "url is not parseable"
            raise Refusal(400, message, detail=f"url: {error}") from None
        if (document := store.read(self._database, document_id(url), body=False)) is None:
            raise Refusal(404, "that URL has never been fetched")
        send_json(resp, document.to_json())

    def on_get_one(self, req: Request, resp: Response, id: str) -> None:
        send_json(resp, self._find(id, body=False).to_json())

    def on_get_body(self, req: Request, resp: Response, id: str) -> None:
        send_body(resp, self._find(id, body=True))

    def on_get_body_in_run(self, req: Request, resp: Response, id: str, document_id: str) -> None:
        document = results.document(self._database, find_run(self._context, id).id, document_id)
        if document is None:
            raise Refusal(404, "no document with that id in that run")
        send_body(resp, document)

    def on_get_of_run(self, req: Request, resp: Response, id: str) -> None:
        check_params(req, "limit", "cursor", "change")
        run, limit, after = find_run(self._context, id), page_size(req), place_cursor(req)
        wanted = ResultFilter.documents(run.id, wanted_changes(req))
        pager = Pager(self._database, wanted, bodies=False, after=after, size=limit)
        documents = [each.to_json() | {"change": each.change} for _, each in pager.next_page()]
        cursor = {"next": str(pager.place)} if run.state != "finished" or pager.has_more else {}
        send_json(resp, {"documents": documents, **cursor})

    def on_get_robots(self, req: Request, resp: Response, host: str) -> None:
        origins = []
        for scheme in ("https", "http"):
            with suppress(Forbidden):
                origins.append(RequestTarget.parse(f"{scheme}://{host}/").origin)
        cached = next((row for row in robots.read(self._database, origins) if row and not row.failure), None)
        if cached is None:
            raise Refusal(404, "robots.txt has not been fetched for that host yet")
        parsed, agent = Robots.parse(cached.body), product_token(self._context.settings.web_user_agent)
        rules = {
            "rules": parsed.rules(agent) or None,
            "crawl_delay_ms": round((parsed.crawl_delay(agent) or 0) * 1000),
        }
        send_json(
            resp,
            {"origin": cached.origin, "host": cached.origin, **rules, "sitemaps": parsed.sitemaps or None},
        )

    def _find(self, identifier: str, *, body: bool) -> Document:
        if (document := store.read(self._database, identifier, body=body)) is None:
            raise Refusal(404, "no document with that id")
        return document


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Documents(context)
    app.add_route("/v1/documents", resource)
    app.add_route("/v1/documents/{id}", resource, suffix="one")
    app.add_route("/v1/documents/{id}/body", resource, suffix="body")
    app.add_route("/v1/runs/{id}/documents", resource, suffix="of_run")
    app.add_route("/v1/runs/{id}/documents/{document_id}/body", resource, suffix="body_in_run")
    app.add_route("/v1/hosts/{host}/robots", resource, suffix="robots")
