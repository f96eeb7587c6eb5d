"""Web runs: start, follow, cancel, go on, and ask what became of a URL."""

from typing import Any

from falcon import App, Request, Response

from crawlerd.db.database import DatabaseUnavailable
from crawlerd.db.paging import Slice, Window
from crawlerd.errors import Conflict, OverLimit
from crawlerd.site.config import config_from
from crawlerd.site.durable import dataset_runs, runs, why
from crawlerd.site.durable.runs import Run
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import results

from ..access import CONSOLE
from ..context import Context
from ..replies import Refusal, param
from ..runs import find_run
from . import run_contents, run_limits, run_unsent, run_views
from .lists import page_of
from .pages import actor, go_to, link, read_form, render
from .run_form import FORM, BadForm, FormProblem, has_credentials, new_ticket, plan_from_form
from .run_views import RunStatus, UrlGroup, UrlRow

_NO_DATABASE = "The database did not answer. Press Start again once it is back; the crawl will not run twice."


class _Runs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database
        self._config = config_from(context.settings)

    def on_get(self, req: Request, resp: Response) -> None:
        render(req, resp, "runs", page=page_of(req, self._runs), options=FORM, ticket=new_ticket())

    def on_post(self, req: Request, resp: Response) -> None:
        form = read_form(req)
        try:
            plan = plan_from_form(form, self._config)
            self._database.transact(lambda db: runs.start_once(db, plan, actor(req)))
        except BadForm as error:
            resp.status, problems = 400, error.problems
        except OverLimit as error:
            resp.status, problems = 429, [FormProblem(f"{error}.")]
        except Conflict as error:
            resp.status, problems = 409, [FormProblem(f"Dataset: {error}.", "name")]
        except DatabaseUnavailable:
            resp.status, problems = 503, [FormProblem(_NO_DATABASE)]
        else:
            go_to(link(f"/runs/{plan.run_id}"))
        run_unsent.show(req, resp, form, problems)

    def on_get_one(self, req: Request, resp: Response, id: str) -> None:
        run = find_run(self._context, id)
        plan = runs.plan_of(self._database, run.id, self._config)
        outcomes, changes = run_views.by_outcome(run), run_views.by_change(run)
        selections = {each.name: each for each in (*outcomes, *changes)}
        selected = selections.get(param(req, "show"), outcomes[0])
        render(
            req,
            resp,
            "run",
            run=run,
            plan=plan,
            run_status=run_views.run_status(run),
            first_failure="" if run.pages else why.first_failure(self._database, run),
            causes=run_views.causes(run),
            notes=run_views.notes(run),
            settings=run_views.settings(plan) if plan else [],
            limits=run_limits.suggested(run, plan) if plan else [],
            outcomes=outcomes,
            changes=changes,
            selected=selected,
            page=page_of(req, lambda window: self._urls(selected, window)),
        )

    def on_get_why(self, req: Request, resp: Response, id: str) -> None:
        run, url = find_run(self._context, id), param(req, "url")
        answer = why.explain(self._database, run, url, self._config)
        render(req, resp, "run_why", run=run, url=url, answer=answer, has_credentials=has_credentials(url))

    def on_post_cancel(self, req: Request, resp: Response, id: str) -> None:
        run = find_run(self._context, id)
        runs.cancel(self._database, run.id)
        go_to(link(f"/runs/{run.id}"))

    def on_post_allow_removals(self, req: Request, resp: Response, id: str) -> None:
        run = find_run(self._context, id)
        self._database.transact(lambda db: dataset_runs.allow_removals(db, run.id))
        go_to(link(f"/runs/{run.id}"))

    def on_post_go_on(self, req: Request, resp: Response, id: str) -> None:
        form, run = read_form(req), find_run(self._context, id)
        if not run.can_continue:  # as after the first of two clicks; its page says how it stands
            go_to(link(f"/runs/{run.id}"))
        stored = self._plan_to_go_on_with(run)
        try:
            plan = run_limits.plan_with_limits(form, run, stored)
        except BadForm as error:
            typed = {each.name: form.get(each.name, "") for each in run_limits.suggested(run, stored)}
            resp.status = 400
            render(req, resp, "run_limits", run=run, limits=run_limits.fields(typed), problems=error.problems)
            return
        runs.require_room(self._database)
        self._database.transact(lambda db: runs.go_on(db, plan, restart_clock=True))
        go_to(link(f"/runs/{run.id}"))

    def on_get_go_on(self, req: Request, resp: Response, id: str) -> None:
        """A browser comes back to this address from the page that refused its limits."""
        go_to(link(f"/runs/{find_run(self._context, id).id}"))

    def _plan_to_go_on_with(self, run: Run) -> Plan:
        plan = runs.plan_of(self._database, run.id, self._config)
        if plan is None or run.kind != "crawl":
            raise Refusal(409, "only a crawl can go on")
        if run.had_credentials:
            raise Refusal(
                409, "the run's headers and cookies were erased when it ended; use crawlerd crawl --resume"
            )
        return plan

    def _runs(self, window: Window) -> Slice[tuple[Run, RunStatus]]:
        listed = runs.newest(self._database, "", window.limit, skip=window.offset)
        return Slice([(run, run_views.run_status(run)) for run in listed], runs.count(self._database))

    def _urls(self, selected: UrlGroup, window: Window) -> Slice[UrlRow]:
        """Leaves out the URLs that have finished since the run was read, so that the list and its counts agree."""
        limit = max(0, min(window.limit, selected.total - window.offset))
        found = results.page(self._database, selected.wanted, 0, limit, skip=window.offset)
        documents = results.documents(self._database, found, bodies=False)
        rows = [run_views.url_row(*pair) for pair in zip(found, documents, strict=True)]
        return Slice(rows, selected.total)


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Runs(context)
    app.add_route(f"{CONSOLE}/runs", resource)
    app.add_route(f"{CONSOLE}/runs/{{id}}", resource, suffix="one")
    app.add_route(f"{CONSOLE}/runs/{{id}}/why", resource, suffix="why")
    app.add_route(f"{CONSOLE}/runs/{{id}}/cancel", resource, suffix="cancel")
    app.add_route(f"{CONSOLE}/runs/{{id}}/go-on", resource, suffix="go_on")
    app.add_route(f"{CONSOLE}/runs/{{id}}/allow-removals", resource, suffix="allow_removals")
    run_contents.add_routes(app, context)
