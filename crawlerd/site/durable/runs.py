"""Starting, reading, pausing and ending durable runs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

from crawlerd.db import queue
from crawlerd.db.database import Database, Session
from crawlerd.db.queue import Job, Priority
from crawlerd.db.sql import Queryable, Statements, as_json, to_column
from crawlerd.errors import OverLimit
from crawlerd.logs import fields
from crawlerd.net.errors import NetError
from crawlerd.site.config import Config
from crawlerd.site.durable import LINKS, NOTIFY, VISIT, dataset_runs, plans
from crawlerd.site.frontier import Item
from crawlerd.site.options.plan import Plan
from crawlerd.site.options.table import Chosen, apply
from crawlerd.site.postgres import captures, datasets, frontier, results
from crawlerd.site.postgres.results import ResultFilter
from crawlerd.site.report.result import INTERRUPTIONS, MAX_ERRORS, FetchError, Result, result_of
from crawlerd.site.report.tally import Tally
from crawlerd.site.run.run_budget import RunBudget
from crawlerd.text import format_time, printable

log = logging.getLogger(__name__)

SQL = Statements(__file__)
MAX_ACTIVE_RUNS = 200
OUTCOMES = ("fetched", "not_modified", "filtered", "skipped", "failed")
_TOO_MANY_RUNS = f"{MAX_ACTIVE_RUNS} runs are active; wait for one to end, or cancel one"
_SITES_THAT_GO_FIRST = 10


@dataclass(frozen=True)
class Run:
    id: str
    kind: Literal["crawl", "fetch", "library"]
    state: Literal["running", "paused", "finished"]
    stopped_by: str
    first_seed: str
    seeds: int
    tally: Tally
    open: int
    started_at: datetime
    finished_at: datetime | None
    dataset: str | None
    had_credentials: bool
    started_by: str
    overdue: bool
    """It is still running, but its deadline has passed."""

    @property
    def pages(self) -> int:
        """The number of pages that it has collected."""
        return self.tally.fetched + self.tally.not_modified

    @property
    def can_continue(self) -> bool:
        """True if a limit or failures ended it with URLs left."""
        return (
            self.state == "finished" and self.open > 0 and self.stopped_by not in ("cancelled", "login_lost")
        )

    @property
    def has_succeeded(self) -> bool:
        return bool(self.pages) and not self.result().is_partial and not self.tally.held_removals

    def result(self, errors: Sequence[FetchError] = ()) -> Result:
        return result_of(
            self.id,
            self.seeds,
            self.tally,
            list(errors),
            self.stopped_by,
            (self.started_at, self.finished_at),
        )

    def to_json(self, errors: Sequence[FetchError] = ()) -> dict[str, Any]:
        """The reply of GET /v1/runs/{id}: that of POST /v1/crawl, and more."""
        ended = {"finished_at": format_time(self.finished_at, fraction=True)} if self.finished_at else {}
        return self.result(errors).to_json() | {
            "state": self.state,
            "first_seed": self.first_seed,
            "pending": 0 if self.finished_at else self.open,
            "reasons": self.tally.reasons,
            "notes": self.tally.notes,
            "started_at": format_time(self.started_at, fraction=True),
            "changes": self.tally.changes,
            "requisites": self.tally.requisites,
            "held_removals": self.tally.held_removals,
            **({"last_failure": self.tally.last_failure} if self.tally.last_failure else {}),
            **({"waiting": self.tally.waiting} if self.tally.waiting and not self.finished_at else {}),
            **({"name": self.dataset} if self.dataset else {}),
            **({"started_by": self.started_by} if self.started_by else {}),
            **ended,
        }


class Totals(NamedTuple):
    depth: int
    """The URLs that all unfinished runs have left."""
    failed: int


def start(db: Queryable, plan: Plan, *, by: str = "", by_command: bool = False) -> None:
    """Starts a run, within the caller's transaction. Raises Conflict if its dataset has a run under way.

    With `by_command`, the dataset moves only when the command has written its output.
    """
    items = plan.first_items()
    added = frontier.offer(db, items).added
    pages = sum(item.kind == "page" for item in added)
    db.rows(SQL["lock_starts"])
    columns = _plan_columns(plan) | {
        "kind": "fetch" if plan.single else "crawl",
        "first_seed": items[0].url,
        "seeds": len(plan.options.seeds),
        "tally": as_json(Tally(enqueued=pages, listed=pages)),
        "open": len(added),
        "dataset": None,
        "shape": None,
        "by_command": by_command,
        "by": printable(by),
    }
    if plan.options.name:
        columns |= {"dataset": plan.options.name, "shape": datasets.shape(plan)}
        end(db, dataset_runs.take(db, plan), "cancelled")
    if not db.rows(SQL["start"], {**columns, "most": MAX_ACTIVE_RUNS}):
        raise OverLimit(_TOO_MANY_RUNS)
    _queue_first_visits(db, {item.site for item in added})
    if not plan.single:
        log.info("run %s starts", plan.run_id, extra=fields(dataset=plan.options.name, by=printable(by)))


def start_once(db: Queryable, plan: Plan, by: str) -> None:
    """Starts a run within the caller's transaction, unless one has its id or is being started under it."""
    db.rows(SQL["lock_id"], {"id": plan.run_id})
    if not db.rows(SQL["exists"], {"id": plan.run_id}):
        captures.free_run_id(db, plan.run_id)
        start(db, plan, by=by)


def require_room(db: Queryable) -> None:
    """Raises OverLimit if no further run may be active."""
    if len(depths(db)) >= MAX_ACTIVE_RUNS:
        raise OverLimit(_TOO_MANY_RUNS)


def _queue_first_visits(db: Queryable, sites: set[str]) -> None:
    priority = Priority.FRESH if len(sites) <= _SITES_THAT_GO_FIRST else Priority.BULK
    queue.enqueue(db, VISIT, (Job(site, site) for site in sites), priority)


def amend(stored: Plan, chosen: Chosen) -> Plan:
    """Returns a run's plan with new budgets or credentials."""
    return Plan(*apply(chosen, stored.options, stored.config), needs_body=stored.needs_body)


def exhausted_limit(run: Run, plan: Plan, *, restart_clock: bool) -> str | None:
    """Returns the budget that would end the run at once if it went on under this plan."""
    if run.stopped_by == "max_duration" and not restart_clock:
        return "max_duration"
    budget = RunBudget(plan.budget, plan.config.concurrency, replace(run.tally, failures_in_a_row=0))
    return budget.stop_reason(0, drained=False)


def go_on(db: Queryable, plan: Plan, *, restart_clock: bool) -> None:
    """Goes on with a run under a changed plan. Run it in a transaction.

    With `restart_clock`, the plan's time limit counts from now; otherwise the run has what was left of it.
    """
    dataset_runs.require_latest(db, plan.run_id)
    for row in db.rows(SQL["lock"], {"id": plan.run_id}):
        tally = replace(Tally(**row.tally), failures_in_a_row=0)
        db.rows(SQL["go_on"], _plan_columns(plan) | {"tally": as_json(tally), "restart_clock": restart_clock})
        if row.state == "finished":  # URLs that were being fetched when the run ended are still claimed.
            db.rows(SQL["release_claims"], {"id": plan.run_id})
        if plan.credentials:  # The site's older cookies would override new credentials.
            db.rows(SQL["forget_cookies"], {"id": plan.run_id})
        wake(db, plan.run_id)


def _plan_columns(plan: Plan) -> dict[str, object]:
    public, secrets = plans.to_json(plan)
    return {
        "id": plan.run_id,
        "plan": as_json(public),
        "credentials": as_json(secrets) if secrets else None,
        "duration": float(plan.budget.duration) if plan.budget.duration > 0 else None,
    }


def read(db: Queryable, run_id: str) -> Run | None:
    return next(map(_run, db.rows(SQL["read"], {"id": to_column(run_id)})), None)


def poll(db: Database | Session, run_id: str) -> Run | None:
    """Reads a run for a caller that waits for it. Ends the run if it is overdue, since there may be no leader."""
    run = read(db, run_id)
    if run and run.overdue:
        db.transact(lambda session: end(session, [run_id], "max_duration"))
        return read(db, run_id)
    return run


def newest(db: Queryable, after: str, limit: int, dataset: str | None = None, *, skip: int = 0) -> list[Run]:
    wanted = {"after": to_column(after), "limit": limit, "dataset": dataset, "skip": skip}
    return [_run(row) for row in db.rows(SQL["list"], wanted)]


def count(db: Queryable) -> int:
    """Returns how many runs `newest` can list."""
    return int(db.rows(SQL["count"])[0].count)


def plan_of(db: Queryable, run_id: str, node: Config) -> Plan | None:
    return next(
        (plans.from_json(row.plan, row.credentials, node) for row in db.rows(SQL["plan"], {"id": run_id})),
        None,
    )


def end(db: Queryable, run_ids: Sequence[str], reason: str) -> list[str]:
    """Ends the unfinished runs, in the caller's transaction, and returns their ids. Nothing else ends a durable run."""
    ended = db.rows(SQL["end"], {"ids": list(run_ids), "reason": reason}) if run_ids else []
    for row in ended:
        if row.dataset and reason not in INTERRUPTIONS:
            dataset_runs.finish(db, row.dataset, row.id, by_command=row.by_command)
            if (run := read(db, row.id)) and run.has_succeeded:
                datasets.note_success(db, row.dataset)
        if row.kind == "crawl":
            log.info("run %s ends: %s", row.id, reason, extra=fields(dataset=row.dataset or ""))
        # A command does these itself, once it has written its output.
        for kind, option in ((LINKS, "check_links"), (NOTIFY, "notify")):
            if row.plan["options"].get(option) and not row.by_command:
                queue.enqueue(db, kind, [Job(row.id, row.id)], Priority.FRESH)
    return [row.id for row in ended]


def end_overdue(db: Queryable) -> None:
    """Ends every run that is past its deadline. Call it in a transaction."""
    end(db, [row.id for row in db.rows(SQL["overdue"])], "max_duration")


def cancel(db: Queryable, run_id: str) -> None:
    end(db, [to_column(run_id)], "cancelled")


def pause(db: Queryable, run_id: str) -> None:
    db.rows(SQL["pause"], {"id": run_id})


def resume(db: Queryable, run_id: str) -> None:
    """Lets a paused run go on, within the caller's transaction."""
    db.rows(SQL["resume"], {"id": run_id})
    wake(db, run_id)


def wake(db: Queryable, run_id: str) -> None:
    """Queues a visit to every site at which the run has URLs left."""
    sites = db.rows(SQL["open_sites"], {"id": run_id})
    queue.enqueue(db, VISIT, (Job(row.site, row.site) for row in sites), Priority.BULK)


def was_tried(db: Queryable, run_id: str, url: str) -> bool | None:
    """Returns whether a queued URL has failed already, or None if the run does not have it queued."""
    return next(
        (row.was_tried for row in db.rows(SQL["was_tried"], {"id": run_id, "key": Item(url).key})), None
    )


def errors(db: Queryable, run: Run) -> list[FetchError]:
    failed = results.page(db, ResultFilter(run.id, outcomes=["failed"]), 0, min(run.tally.failed, MAX_ERRORS))
    return [
        FetchError(
            each.requested_url,
            each.report.status,
            each.report.status_text,
            each.attempts + 1,
            NetError(each.report.reason) if each.report.has_error else None,
        )
        for each in failed
    ]


def totals(db: Queryable, run_id: str) -> Totals:
    """Counts the failures of one run, or of all if `run_id` is empty."""
    return db.records(Totals, SQL["totals"], {"id": to_column(run_id)})[0]


def depths(db: Queryable) -> dict[str, float]:
    return dict(db.rows(SQL["depths"]))


def _run(row: Any) -> Run:
    return Run(**row._asdict() | {"tally": Tally(**row.tally)})
