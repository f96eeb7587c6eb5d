"""The part of `crawlerd crawl` that starts or resumes a run in the database."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import click

from crawlerd.blobs import BodyStore
from crawlerd.cli import common
from crawlerd.cli.crawl_output import Output
from crawlerd.cli.crawl_report import watching
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.database import Database, Session
from crawlerd.db.queue import Job, Priority
from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.site.config import config_from
from crawlerd.site.content.changes import REAL_CHANGES
from crawlerd.site.durable import NOTIFY, dataset_runs, notify, runs
from crawlerd.site.durable.runs import Run
from crawlerd.site.durable.whole_run import BodiesGone
from crawlerd.site.options.plan import Plan
from crawlerd.site.options.table import BY_NAME, Chosen, Part, apply
from crawlerd.site.output.writer import Write, defaults_for
from crawlerd.site.postgres import datasets, links, results
from crawlerd.site.render import setup
from crawlerd.site.report.result import INTERRUPTIONS, Result
from crawlerd.text import printable

_AMENDABLE = ("headers", "cookies", "allow_removals")


def start(plan: Plan, settings: Settings, output: Output) -> Result:
    BodyStore(settings.web_body_store).require_extra()
    if plan.renders:
        setup.require(settings.web_browser)

    # The run starts once the output is open, so that a bad path leaves no run behind.
    def work(write: Write | None) -> Result:
        session.transact(lambda db: runs.start(db, plan, by=common.operator(), by_command=True))
        return _work(settings, database, plan.run_id, write)

    with common.open_database(settings) as database, database.direct() as session:
        retention = common.with_stored_retentions(settings, database).web_retention
        plan.config = replace(plan.config, retention=retention)
        result = _deliver(session, plan, lambda: output.fill(plan.options, work))
        return _notified(settings, database, plan, result)


def resume(run_id: str, chosen: Chosen, settings: Settings, output: Output) -> Result:
    amended = {name: value for name, value in chosen.items() if not BY_NAME[name].shapes_output}
    if not all(BY_NAME[name].part is Part.BUDGET or name in _AMENDABLE for name in amended):
        raise click.UsageError(
            "--resume goes on with the run's own URLs and options; it takes only new budgets, headers and cookies"
        )
    BodyStore(settings.web_body_store).require_extra()

    def work(write: Write | None) -> Result:
        if "allow_removals" in amended:
            session.transact(lambda db: dataset_runs.allow_removals(db, run_id, by_command=True))
        _go_on(session, run, plan, amended)
        return _work(settings, database, run_id, write)

    with common.open_database(settings) as database, database.direct() as session:
        run, plan = _stored(session, run_id, settings)
        _check_bodies(session, run, output)
        options, _ = apply(chosen, defaults_for(output.path or "", plan.options), plan.config)
        result = _deliver(session, plan, lambda: output.fill(options, work))
        return _notified(settings, database, plan, result)


def _deliver(session: Session, plan: Plan, crawl_and_write: Callable[[], Result]) -> Result:
    """Moves the dataset only once the output is in place, so that a failure repeats changes and loses none."""
    if name := plan.options.name:
        dataset_runs.hold(session, name)
    result = crawl_and_write()
    if name and result.stopped_by not in INTERRUPTIONS and not result.partial_output:
        session.transact(lambda db: datasets.move(db, name, plan.run_id))
    return result


def _notified(settings: Settings, database: Database, plan: Plan, result: Result) -> Result:
    """The notice follows the output. If it fails, it is left to a daemon to try again."""
    if plan.options.notify and result.stopped_by and not notify.post(settings, database, plan.run_id):
        queue.enqueue(database, NOTIFY, [Job(plan.run_id, plan.run_id)], Priority.FRESH)
    return result


def _stored(session: Session, run_id: str, settings: Settings) -> tuple[Run, Plan]:
    run = runs.poll(session, run_id)
    plan = runs.plan_of(session, run_id, config_from(settings)) if run and run.kind == "crawl" else None
    if run is None or plan is None:
        raise ConfigError([f"there is no run {printable(run_id, 100)} in this database; see `crawlerd runs`"])
    return run, plan


def _check_bodies(session: Session, run: Run, output: Output) -> None:
    if not output.path:
        return
    if lost := results.without_bodies(session, run.id, REAL_CHANGES if output.only_changes else ()):
        if Path(output.path).is_file():
            raise CrawlerdError(
                f"{BodiesGone(lost)}, so {output.path} is left as it is. Give another --output for the rest."
            )
        common.log.warning("%s, and will be missing from the output", BodiesGone(lost))


def _go_on(session: Session, run: Run, stored: Plan, amended: Chosen) -> None:
    """Gives the run its new budgets and credentials, and opens it again if a limit ended it."""
    has_ended = run.state == "finished"
    if has_ended and not run.can_continue:
        common.log.warning("this run has ended (%s), so it is only written out again", run.stopped_by)
        return
    if not has_ended and not amended:
        return
    plan = runs.amend(stored, amended)
    restart_clock = "max_duration" in amended
    if limit := runs.exhausted_limit(run, plan, restart_clock=restart_clock):
        flag = BY_NAME[limit].flags
        if amended:
            raise ConfigError([f"the run has spent that budget already; give a larger {flag}"])
        common.log.warning(
            "this run has ended (%s), so it is only written out again; a larger %s goes on", limit, flag
        )
        return
    if run.had_credentials and not plan.credentials:
        raise ConfigError(
            ["the run's headers and cookies were erased when it ended; give --header or --cookies again"]
        )
    session.transact(lambda db: runs.go_on(db, plan, restart_clock=restart_clock))


def _work(settings: Settings, database: Database, run_id: str, write: Write | None) -> Result:
    with database.direct() as session:
        others = sorted(runs.depths(session).keys() - {run_id})
    if others:
        common.log.warning(
            "these workers also go on with the database's other running runs: %s", " ".join(others[:5])
        )
    common.quieten(settings)
    # Loaded by name because workers is a separate package to the type checker.
    one_crawl = import_module("crawlerd.workers.one_crawl")
    with watching() as watch:
        result: Result = one_crawl.work(settings, database, run_id, write, watch)
    plan = runs.plan_of(database, run_id, config_from(settings))
    if plan and plan.options.check_links and result.stopped_by:
        return replace(result, bad_links=links.bad_links(database, plan).links, checked_links=True)
    return result
