"""Web runs: start, follow, cancel, and ask what became of a URL."""

from typing import Any

from falcon import App, Request, Response

from crawlerd.site.config import config_from
from crawlerd.site.dataset import results
from crawlerd.site.dataset.results import Wanted
from crawlerd.site.durable import runs, why

from ..access import CONSOLE
from ..context import Context
from ..crawl_request import FORM, plan_from_form
from ..documents import place_cursor
from ..replies import Refusal, param
from ..runs import find_run
from .pages import PAGE_SIZE, go_to, link, paged, read_form, render


class _Runs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database
        self._config = config_from(context.settings)

    def on_get(
        self, req: Request, resp: Response, form: dict[str, str] | None = None, problem: str = ""
    ) -> None:
        rows, last = paged(runs.newest(self._database, param(req, "after"), PAGE_SIZE + 1))
        following = last and link("/runs", after=last.id)
        render(
            req, resp, "runs", rows=rows, following=following, options=FORM, form=form or {}, problem=problem
        )

    def on_post(self, req: Request, resp: Response) -> None:
        form = read_form(req)
        try:
            plan = plan_from_form(form, self._config)
        except Refusal as refusal:
            resp.status = refusal.status
            self.on_get(req, resp, form, str(refusal))
            return
        self._database.transact(lambda db: runs.start(db, plan))
        go_to(link(f"/runs/{plan.run_id}"))

    def on_get_one(self, req: Request, resp: Response, id: str) -> None:
        run, url = find_run(self._context, id), param(req, "url")
        outcome = chosen if (chosen := param(req, "outcome")) in runs.OUTCOMES else ""
        outcomes = [outcome] if outcome else runs.OUTCOMES
        rows, last = paged(
            results.page(self._database, Wanted(run.id, outcomes), place_cursor(req), PAGE_SIZE + 1)
        )
        render(
            req,
            resp,
            "run",
            run=run,
            rows=rows,
            outcomes=runs.OUTCOMES,
            outcome=outcome,
            following=last and link(f"/runs/{run.id}", outcome=outcome, cursor=last.place),
            url=url,
            answer=url and why.explain(self._database, run, url, self._config),
        )

    def on_post_cancel(self, req: Request, resp: Response, id: str) -> None:
        runs.cancel(self._database, (run := find_run(self._context, id)).id)
        go_to(link(f"/runs/{run.id}"))


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Runs(context)
    app.add_route(f"{CONSOLE}/runs", resource)
    app.add_route(f"{CONSOLE}/runs/{{id}}", resource, suffix="one")
    app.add_route(f"{CONSOLE}/runs/{{id}}/cancel", resource, suffix="cancel")
