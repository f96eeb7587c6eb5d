"""The routes under /v1/catalogs, which do what the operator's commands do."""

from typing import Any

from falcon import App, Request, Response

from crawlerd.catalog.admin import acts, status
from crawlerd.catalog.admin.explain import explain
from crawlerd.catalog.admin.repairs import Grounds
from crawlerd.catalog.archive import history, reads
from crawlerd.catalog.selection import Selection
from crawlerd.db.database import DatabaseUnavailable
from crawlerd.db.paging import Window
from crawlerd.errors import CrawlerdError

from .context import Context
from .crawl_request import read_keys
from .replies import Refusal, bad_value, check_params, next_cursor, page_size, param, place_cursor, send_json

_FILTERS = ("node", "catalog", "provider")
_ACT_KEYS = {
    "nodes": list,
    "catalogs": list,
    "providers": list,
    "all": bool,
    "id": str,
    "reason": str,
    "note": str,
}
_MAX_ACT_BYTES = 1024 * 1024


def _filtered(req: Request) -> Selection:
    check_params(req, *_FILTERS, "limit", "cursor")
    return Selection(*(tuple(req.get_param_as_list(name) or ()) for name in _FILTERS))


def _chosen(given: dict[str, Any]) -> Selection:
    """An empty body must not select every catalog."""
    chosen = Selection(*(tuple(given.get(kind, ())) for kind in Selection._fields))
    if chosen.is_everything != bool(given.get("all")) or not all(
        each and each.strip() for ids in chosen for each in ids
    ):
        raise bad_value("all: expected either all, or ids in nodes, catalogs or providers")
    return chosen


class _Catalogs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database

    def on_get(self, req: Request, resp: Response) -> None:
        after, limit = place_cursor(req), page_size(req)
        found = status.for_operator(self._database, _filtered(req), Window(limit + 1, after))
        send_json(resp, {"catalogs": found[:limit], **next_cursor(after, limit, after + len(found))})

    def on_get_history(self, req: Request, resp: Response) -> None:
        try:
            events = reads.after(self._database, _filtered(req), param(req, "cursor"), page_size(req))
        except reads.BadCursor as error:
            raise Refusal(410 if error.is_pruned else 400, str(error)) from None
        cursor = events[-1].cursor if events else param(req, "cursor")
        send_json(resp, {"events": [history.as_json(each) for each in events], "next": cursor})

    def on_get_explain(self, req: Request, resp: Response) -> None:
        check_params(req, "node", "catalog", "item", "limit", "cursor")
        if not param(req, "node"):
            raise bad_value("node: expected a subscriber id")
        after, limit = place_cursor(req), page_size(req)
        with self._context.waiting():
            found = explain(self._database, param(req, "node"), param(req, "catalog"), param(req, "item"))
        send_json(resp, found.to_json(after, limit) | next_cursor(after, limit, len(found.items)))

    def on_post_act(self, req: Request, resp: Response, act: str) -> None:
        if act not in (*acts.NAMES, "release"):
            raise Refusal(404, "not found")
        given = read_keys(req, _ACT_KEYS, _MAX_ACT_BYTES)
        reason = given.get("reason", "no reason was given" if act in ("block", "release") else "")
        named = acts.Act(act, f"the key {req.context.caller.name}", Grounds(reason, given.get("note", "")))
        chosen = None if act == "release" else _chosen(given)
        try:
            if chosen is None:
                self._database.transact(lambda db: acts.release(db, named, given.get("id", "")))
            count = 1 if chosen is None else acts.run(self._database, named, chosen)
        except DatabaseUnavailable:
            raise
        except CrawlerdError as error:
            raise Refusal(409, str(error)) from None
        send_json(resp, {"act": act, "catalogs": count})


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Catalogs(context)
    app.add_route("/v1/catalogs", resource)
    app.add_route("/v1/catalogs/history", resource, suffix="history")
    app.add_route("/v1/catalogs/explain", resource, suffix="explain")
    app.add_route("/v1/catalogs/{act}", resource, suffix="act")
