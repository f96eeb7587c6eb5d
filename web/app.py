"""The Falcon app: routes, access, errors and request counts."""

import logging
from typing import Any

import falcon
from falcon import Request, Response

from crawlerd.blobs import BucketUnavailable
from crawlerd.db.database import DatabaseUnavailable
from crawlerd.errors import Conflict, OverLimit

from . import catalog_routes, console, documents, export, openapi, operator_routes, probes, runs
from .access import Access, is_console
from .console import run_unsent
from .context import Context
from .proxy import SubPath
from .replies import Refusal, send_json, send_text

log = logging.getLogger(__name__)


class _EveryRequest:
    """Middleware that marks requests for the catalog routes, sets `nosniff` and counts replies."""

    def __init__(self, context: Context) -> None:
        self._requests = context.metrics.api_requests
        self._crawl_path = context.settings.crawl_path

    def process_request(self, req: Request, resp: Response) -> None:
        name = req.path.removeprefix(self._crawl_path)
        # Other routes lie under these two prefixes, and only the catalog routes may skip the API key.
        req.context.is_catalog_route = name != req.path and (
            self._crawl_path not in ("/", "/v1/catalogs/") or catalog_routes.is_route(name)
        )

    def process_response(self, req: Request, resp: Response, resource: object, succeeded: bool) -> None:
        resp.set_header("X-Content-Type-Options", "nosniff")
        self._requests.labels(req.uri_template or "other", str(resp.status_code)).inc()


def create_app(context: Context) -> falcon.App[Request, Response]:
    app: falcon.App[Request, Response] = falcon.App(
        middleware=[
            _EveryRequest(context),
            SubPath(),
            console.RootRedirect(context),
            Access(context),
        ]
    )
    app.add_error_handler(Exception, _on_error)
    app.add_error_handler(falcon.HTTPError, _on_error)
    probes.add_routes(app, context)
    if "web" in context.settings.roles:
        for module in (catalog_routes, operator_routes, runs, documents, export, openapi, console):
            module.add_routes(app, context)
    return app


def _on_error(req: Request, resp: Response, error: Exception, params: dict[str, Any]) -> None:
    refusal = _as_refusal(req, error)
    resp.set_headers(refusal.headers)
    if run_unsent.is_the_form(req) and (refusal.status == 401 or isinstance(error, DatabaseUnavailable)):
        run_unsent.give_back(req, resp, 401 if refusal.status == 401 else 503)
    elif is_console(req) and "text/html" in req.accept:
        console.send_refusal(req, resp, refusal)
    elif refusal.plain:
        send_text(resp, f"{refusal}\n", refusal.status)
    else:
        send_json(resp, refusal.to_json(), refusal.status)


def _as_refusal(req: Request, error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, OverLimit):
        return Refusal(429, str(error), headers={"Retry-After": "1"})
    if isinstance(error, Conflict):
        return Refusal(409, str(error))
    if isinstance(error, falcon.HTTPError):
        return _from_falcon(req, error)
    if isinstance(error, BucketUnavailable):
        log.warning("%s", error)
        return Refusal(503, "the store of bodies is unavailable")
    if isinstance(error, DatabaseUnavailable):
        log.warning("%s", error)
        # /v1 keeps hermes' reply, which never names the cause.
        may_say_why = req.context.get("is_catalog_route") or is_console(req)
        return Refusal(500, "database unavailable" if may_say_why else "internal server error")
    log.error("a request to %s failed", req.uri_template, exc_info=error)
    return Refusal(500, "internal server error")


def _from_falcon(req: Request, error: falcon.HTTPError) -> Refusal:
    """The catalog routes answer a wrong path or method in plain text, as ONIX's Go crawler does."""
    status, headers = error.status_code, dict(error.headers or {})
    if req.context.get("is_catalog_route") and status == 404:
        return Refusal(status, "404 page not found", plain=True, headers=headers)
    if req.context.get("is_catalog_route") and status == 405:
        return Refusal(status, f"method not allowed: {req.method}", plain=True, headers=headers)
    return Refusal(status, falcon.code_to_http_status(status)[4:].lower(), headers=headers)
