"""The routes of the ONIX crawler, and the two that crawlerd adds beside them."""

import uuid
from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog.rules.wire import is_path_safe
from crawlerd.catalog.store import feedback, status, triggers

from .access import RateLimit, has_api_key, unauthorized
from .callers import Callers
from .context import Context
from .replies import Refusal, page_size, param, read_body, read_object, send_json

MAX_TRIGGER_BYTES = 64 * 1024
MAX_TRIGGER_NETWORKS = 100


def is_route(name: str) -> bool:
    return name in ("trigger", "status", "feedback") or name.startswith("runs/")


def _read_network_ids(req: Request) -> list[str]:
    try:
        body = read_body(req, MAX_TRIGGER_BYTES)
        given = read_object(body) if body.strip() else {}
        several, single = given.get("networkids"), given.get("networkid")
        if not isinstance(several, list | None):
            raise ValueError("networkIds must be an array of strings")
        ids = [each for each in (*(several or ()), single) if each is not None]
        if not all(isinstance(each, str) for each in ids):
            raise ValueError("a network id must be a string")
        names = [name for each in ids if (name := str(each).strip())]
        if len(set(names)) > MAX_TRIGGER_NETWORKS or not all(map(is_path_safe, names)):
            raise ValueError(
                f"expected at most {MAX_TRIGGER_NETWORKS} network ids, each one short line of text"
            )
    except ValueError as error:
        raise Refusal(400, f"decoding request body: {error}", plain=True) from None
    if not names:
        raise Refusal(400, "at least one of networkId or networkIds is required", plain=True)
    return names


class _Crawl:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database
        self._callers = Callers(context)
        self._outside = RateLimit(
            10, MAX_TRIGGER_NETWORKS, "too many triggers for networks outside the scope"
        )

    def on_post_trigger(self, req: Request, resp: Response) -> None:
        settings, networks = self._context.settings, _read_network_ids(req)
        if not settings.syncs_catalogs or self._context.stopping.is_set():
            raise Refusal(500, "catalogcrawler: crawler is not running")
        if settings.registry_id != "dediregistry":
            raise Refusal(500, "catalogcrawler: no RegistryMetadataLookup configured (use dediregistry)")
        outside = set(networks) - status.scope(self._database)
        if outside and not has_api_key(req, settings):
            if settings.api_key:
                raise unauthorized()
            self._outside.spend(len(outside))
        send_json(resp, {"runId": self._database.transact(lambda db: triggers.request(db, networks))}, 202)

    # The reference does not check the method.
    on_get_trigger = on_put_trigger = on_patch_trigger = on_delete_trigger = on_post_trigger

    def on_get_status(self, req: Request, resp: Response) -> None:
        catalog_id = param(req, "catalogId")
        items = status.catalogs(self._database, self._callers.subscriber(req), catalog_id)
        if catalog_id and not items:
            raise Refusal(404, "catalog not found")
        send_json(resp, items)

    def on_get_feedback(self, req: Request, resp: Response) -> None:
        subscriber, catalog_id = self._callers.subscriber(req), param(req, "catalogId") or None
        try:
            send_json(
                resp,
                feedback.page(self._database, subscriber, catalog_id, param(req, "cursor"), page_size(req)),
            )
        except ValueError:
            raise Refusal(400, "cursor must be the `next` of an earlier page") from None

    def on_get_run(self, req: Request, resp: Response, runId: str) -> None:
        try:
            run = triggers.read(self._database, uuid.UUID(runId))
        except ValueError:
            run = None
        if run is None:
            raise Refusal(404, "run not found")
        send_json(resp, run)


def add_routes(app: App[Any, Any], context: Context) -> None:
    if prefix := context.settings.crawl_path:
        resource = _Crawl(context)
        for name in ("trigger", "status", "feedback"):
            app.add_route(prefix + name, resource, suffix=name)
        app.add_route(prefix + "runs/{runId}", resource, suffix="run")
