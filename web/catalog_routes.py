"""The catalog sync routes under /crawl/: ONIX's trigger and status, and crawlerd's feedback and runs."""

import uuid
from typing import Any, NamedTuple

from falcon import App, Request, Response

from crawlerd import tracing
from crawlerd.catalog import feedback
from crawlerd.catalog.admin import status
from crawlerd.catalog.formats.index import is_path_safe
from crawlerd.catalog.poll import triggers
from crawlerd.catalog.poll.networks import scope

from .access import bearer, unauthorized
from .context import Context
from .publisher_auth import PublisherAuth
from .replies import Refusal, page_size, param, read_body, read_object, send_json

MAX_TRIGGER_BYTES = 64 * 1024
MAX_TRIGGER_NETWORKS = 100


def is_route(name: str) -> bool:
    return name in ("trigger", "status", "feedback") or name.startswith("runs/")


class _Trigger(NamedTuple):
    networks: list[str]
    subscriber: str


def _read_trigger(req: Request) -> _Trigger:
    try:
        body = read_body(req, MAX_TRIGGER_BYTES)
        given = read_object(body) if body.strip() else {}
        trigger = _trigger_of(given)
    except ValueError as error:
        raise Refusal(400, f"decoding request body: {error}", plain=True) from None
    if not trigger.networks and not trigger.subscriber:
        raise Refusal(400, "at least one of networkId or networkIds is required", plain=True)
    return trigger


def _trigger_of(given: dict[str, object]) -> _Trigger:
    networks = _read_network_ids(given)
    try:
        return _Trigger(networks, _read_subscriber_id(given))
    except ValueError:
        if not networks:
            raise
        # ONIX's crawler ignores this key, so its clients may send anything in it.
        return _Trigger(networks, "")


def _read_network_ids(given: dict[str, object]) -> list[str]:
    several, single = given.get("networkids"), given.get("networkid")
    if not isinstance(several, list | None):
        raise ValueError("networkIds must be an array of strings")
    names = []
    for each in (*(several or ()), single):
        if not isinstance(each, str | None):
            raise ValueError("a network id must be a string")
        if each and each.strip():
            names.append(each.strip())
    if len(set(names)) > MAX_TRIGGER_NETWORKS or not all(map(is_path_safe, names)):
        raise ValueError(f"expected at most {MAX_TRIGGER_NETWORKS} network ids, each one short line of text")
    return names


def _read_subscriber_id(given: dict[str, object]) -> str:
    value = given.get("subscriberid")
    if not isinstance(value, str | None):
        raise ValueError("subscriberId must be a string")
    name = (value or "").strip()
    if name and not is_path_safe(name):
        raise ValueError("subscriberId must be one short line of text")
    return name


class _CatalogRoutes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database
        self._auth = PublisherAuth(context)

    def on_post_trigger(self, req: Request, resp: Response) -> None:
        networks, subscriber = _read_trigger(req)
        if not self._context.settings.syncs_catalogs or self._context.stopping.is_set():
            raise Refusal(500, "catalogcrawler: crawler is not running")
        run_id = None
        if subscriber:
            run_id = self._database.transact(lambda db: triggers.request_seller(db, subscriber))
        if run_id is None and networks:
            run_id = self._trigger_networks(req, networks)
        if run_id is None:
            raise Refusal(
                404, "no index of this subscriber is known yet; add networkId to have its network listed"
            )
        with tracing.span("trigger", run_id):
            send_json(resp, {"runId": run_id}, 202)

    def _trigger_networks(self, req: Request, networks: list[str]) -> str:
        settings = self._context.settings
        if settings.registry_id != "dediregistry":
            raise Refusal(500, "catalogcrawler: no RegistryMetadataLookup configured (use dediregistry)")
        caller = bearer(req, self._context)
        has_key = caller is not None and caller.role == "operate"
        if not has_key and set(networks) - scope(self._database):
            if settings.api_key:
                raise unauthorized()
            raise Refusal(403, "a trigger for a network that is not configured needs the operator's key")
        return self._database.transact(lambda db: triggers.request(db, networks, has_key=has_key))

    # ONIX's crawler does not check the method.
    on_get_trigger = on_put_trigger = on_patch_trigger = on_delete_trigger = on_post_trigger

    def on_get_status(self, req: Request, resp: Response) -> None:
        catalog_id = param(req, "catalogId")
        items = status.catalogs(self._database, self._auth.subscriber(req), catalog_id)
        if catalog_id and not items:
            raise Refusal(404, "catalog not found")
        send_json(resp, items)

    def on_get_feedback(self, req: Request, resp: Response) -> None:
        subscriber, catalog_id = self._auth.subscriber(req), param(req, "catalogId") or None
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
    prefix = context.settings.crawl_path
    if not prefix:
        return
    resource = _CatalogRoutes(context)
    for name in ("trigger", "status", "feedback"):
        app.add_route(prefix + name, resource, suffix=name)
    app.add_route(prefix + "runs/{runId}", resource, suffix="run")
