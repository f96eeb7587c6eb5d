"""The routes that start web crawls and follow them."""

import time
from contextlib import suppress
from typing import Any

from falcon import App, Request, Response

from crawlerd.db.database import DatabaseUnavailable
from crawlerd.db.sql import as_json, to_column
from crawlerd.ids import fingerprint
from crawlerd.site.config import config_from
from crawlerd.site.content.converter import Converter
from crawlerd.site.durable import dataset_runs, plans, runs
from crawlerd.site.durable.runs import Run
from crawlerd.site.fetch.request import Outcome
from crawlerd.site.formats.urls import InvalidUrl, normalize_url
from crawlerd.site.options.plan import Plan
from crawlerd.site.options.table import BY_NAME
from crawlerd.site.postgres import datasets, links, results, store
from crawlerd.site.postgres.results import ResultFilter
from crawlerd.site.run.visit import unfetched
from crawlerd.site.store import Stats

from .context import Context
from .crawl_request import parse_value, plan_from_body, plan_from_chosen, read_keys
from .proxy import public_path
from .replies import Refusal, bad_value, check_params, next_cursor, page_size, param, place_cursor, send_json

MAX_FETCH_BYTES = 64 * 1024
FETCH_SECONDS = 150
"""Time for robots.txt and the page to use up all their attempts."""

_LONGEST_IDEMPOTENCY_KEY = 255
_FETCH_KEYS = (
    *("outcome", "url", "status", "status_text", "content_type", "content_hash", "etag", "last_modified"),
    *("not_modified", "filtered", "body_truncated", "bytes", "elapsed_ms", "reason"),
)


def find_run(context: Context, run_id: str) -> Run:
    return _found(runs.read(context.database, run_id))


def _found(run: Run | None) -> Run:
    if run is None:
        raise Refusal(404, "no run with that id")
    return run


def _asked_for(plan: Plan) -> str:
    """Returns the options as JSON, without the budgets, which a resume may have changed since."""
    return as_json(plans.to_json(plan)[0]["options"])


class _Runs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database
        self._config = config_from(context.settings)

    def on_post_crawl(self, req: Request, resp: Response) -> None:
        plan = plan_from_body(req, self._config)
        try:
            run = self._run_to_the_end(req.context.caller.name, plan)
            if run.stopped_by == "cancelled":
                raise Refusal(504, f"crawl cancelled: run {run.id} was cancelled by a caller")
            send_json(resp, run.result(runs.errors(self._database, run)).to_json())
        except DatabaseUnavailable:
            raise Refusal(500, "crawl failed") from None

    def on_post_fetch(self, req: Request, resp: Response) -> None:
        given = read_keys(req, dict.fromkeys(("url", "content", "select", "render"), str), MAX_FETCH_BYTES)
        try:
            url = normalize_url(given.pop("url", ""))
        except InvalidUrl as error:
            raise Refusal(400, "url must be an absolute http or https URL", detail=f"url: {error}") from None
        chosen = {name: parse_value(name, BY_NAME[name].json_kind, value) for name, value in given.items()}
        chosen |= {"seeds": [url], "follow_links": False, "max_duration": FETCH_SECONDS}
        asked = plan_from_chosen(chosen, self._config)
        run = self._run_to_the_end(
            req.context.caller.name,
            plan := Plan(asked.options, asked.config, single=True, needs_body=bool(asked.content)),
        )
        late = unfetched(
            plan.first_items()[0], Outcome.SKIPPED, "the site's pace left no time for it"
        ).result.to_json()
        found = results.page(self._database, ResultFilter(run.id), 0, 1)
        report = found[0].report.stored if found else late
        reply = {name: report[name] for name in _FETCH_KEYS if name in report}
        if plan.content and found and found[0].has_capture:
            with self._context.waiting():
                content = Converter(plan.content).read(results.document_of(self._database, found[0]))
            reply |= {"content": content.text} | (
                {"content_error": content.problem.value} if content.problem else {}
            )
        send_json(resp, reply)

    def on_post(self, req: Request, resp: Response) -> None:
        key = req.get_header("Idempotency-Key") or ""
        if len(key) > _LONGEST_IDEMPOTENCY_KEY:
            raise bad_value(f"Idempotency-Key: expected at most {_LONGEST_IDEMPOTENCY_KEY} characters")
        plan = plan_from_body(
            req, self._config, fingerprint("idempotency", key).replace("-", "") if key else ""
        )
        self._database.transact(lambda db: runs.start_once(db, plan, req.context.caller.name))
        stored = runs.plan_of(self._database, plan.run_id, self._config) if key else None
        if stored and _asked_for(stored) != _asked_for(plan):
            raise Refusal(422, "that Idempotency-Key was used for another request")
        resp.location = public_path(f"/v1/runs/{plan.run_id}")
        send_json(resp, find_run(self._context, plan.run_id).to_json(), 202)

    def on_get(self, req: Request, resp: Response) -> None:
        check_params(req, "limit", "cursor", "name")
        limit = page_size(req)
        found = runs.newest(
            self._database, param(req, "cursor"), limit + 1, to_column(param(req, "name")) or None
        )
        more = {"next": found[limit - 1].id} if len(found) > limit else {}
        send_json(resp, {"runs": [run.to_json() for run in found[:limit]], **more})

    def on_get_one(self, req: Request, resp: Response, id: str) -> None:
        run = find_run(self._context, id)
        send_json(resp, run.to_json(runs.errors(self._database, run)))

    def on_get_links(self, req: Request, resp: Response, id: str) -> None:
        run = find_run(self._context, id)
        plan = runs.plan_of(self._database, run.id, self._config)
        if plan is None or not plan.options.check_links:
            raise Refusal(409, "that run was started without check_links")
        check_params(req, "limit", "cursor")
        after, limit = place_cursor(req), page_size(req) if req.params else None
        with self._context.waiting():
            found = links.bad_links(self._database, plan, after, limit)
        more = next_cursor(after, limit, found.total) if limit else {}
        send_json(resp, {"state": run.state, "bad_links": [each.to_json() for each in found.links], **more})

    def on_post_allow_removals(self, req: Request, resp: Response, id: str) -> None:
        run = find_run(self._context, id)
        self._database.transact(lambda db: dataset_runs.allow_removals(db, run.id))
        self.on_get_one(req, resp, id)

    def on_get_datasets(self, req: Request, resp: Response) -> None:
        check_params(req)
        send_json(resp, {"datasets": [each.to_json() for each in datasets.listing(self._database)]})

    def on_delete_one(self, req: Request, resp: Response, id: str) -> None:
        runs.cancel(self._database, id)
        self.on_get_one(req, resp, id)

    def on_post_cancel(self, req: Request, resp: Response, id: str) -> None:
        self.on_delete_one(req, resp, id)

    def on_get_stats(self, req: Request, resp: Response) -> None:
        if run_id := param(req, "run_id"):
            run = runs.read(self._database, run_id)
            stats = run.result().stats if run else Stats()
        else:
            stats = store.stats(self._database)
        totals = runs.totals(self._database, run_id)
        counts = {"frontier_depth": totals.depth, "frontier_failed": totals.failed}
        send_json(resp, {**counts, "run_id": run_id, "stats": stats.to_json()})

    def _run_to_the_end(self, by: str, plan: Plan) -> Run:
        with self._context.waiting():
            self._database.transact(lambda db: runs.start(db, plan, by=by))
            pause, give_up_at = 0.005, float("inf")
            while time.monotonic() < give_up_at:
                time.sleep(pause := min(0.25, pause * 1.2))
                with suppress(DatabaseUnavailable):  # the run outlives an outage, and so can the wait
                    if (run := _found(runs.poll(self._database, plan.run_id))).state == "finished":
                        return run
                if self._context.stopping.is_set():
                    give_up_at = min(
                        give_up_at, time.monotonic() + self._context.settings.shutdown_grace_seconds - 1
                    )
        raise Refusal(
            504, f"crawl cancelled: this node is stopping; the run goes on at /v1/runs/{plan.run_id}"
        )


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Runs(context)
    app.add_route("/v1/runs", resource)
    app.add_route("/v1/runs/{id}", resource, suffix="one")
    app.add_route("/v1/runs/{id}/cancel", resource, suffix="cancel")
    app.add_route("/v1/runs/{id}/links", resource, suffix="links")
    app.add_route("/v1/runs/{id}/allow-removals", resource, suffix="allow_removals")
    for name in ("crawl", "fetch", "stats", "datasets"):
        app.add_route(f"/v1/{name}", resource, suffix=name)
