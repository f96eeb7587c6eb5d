"""What a run does to its dataset: it is the only one under way, and its end records removals and moves the dataset."""

from crawlerd.db.database import Session
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.errors import Conflict
from crawlerd.site.config import Config
from crawlerd.site.durable import plans
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import datasets, removal
from crawlerd.site.report.tally import Tally

SQL = Statements(__file__)


def hold(session: Session, name: str) -> None:
    """Keeps other runs of the dataset from starting while this session lasts, which a kill ends."""
    if not session.rows(SQL["hold"], {"name": name})[0].is_free:
        raise _busy(name, "another command")


def take(db: Queryable, plan: Plan) -> list[str]:
    """Prepares the dataset for a new run, or raises Conflict if it has one under way.

    Returns its runs that are paused or have lost their command. The caller cancels them, since they have not moved it.
    """
    name = plan.options.name
    datasets.ensure(db, name, plan.options.keep)
    if not db.rows(SQL["try"], {"name": name})[0].is_free:
        raise _busy(name, "a command")
    unfinished = db.rows(SQL["unfinished"], {"name": name})
    for run in unfinished:
        if run.state == "running" and not run.by_command:
            raise _busy(name, f"the run {run.id}")
    if plan.options.every is not None:
        datasets.set_schedule(db, name, plan.options.every, plans.to_repeat(plan))
    return [run.id for run in unfinished]


def _busy(name: str, user: str) -> Conflict:
    return Conflict(f"the dataset {name} is being crawled by {user}; wait for that to end, or cancel it")


def require_latest(db: Queryable, run_id: str) -> None:
    """Raises Conflict if the run's dataset has a later run, whose changes this one could undo."""
    for row in db.rows(SQL["later_run"], {"id": run_id}):
        raise Conflict(f"its dataset has a later run, {row.id}, so this one cannot change it any more")


def finish(db: Queryable, name: str, run_id: str, *, by_command: bool) -> None:
    """Call it in the transaction that ends a run which was not interrupted. A command moves the dataset itself."""
    _record_removals(db, run_id, is_allowed=False)
    if not by_command:
        datasets.move(db, name, run_id)


def allow_removals(db: Queryable, run_id: str, *, by_command: bool = False) -> None:
    """Adds the removals that the run has held to its results. Call it in a transaction."""
    for run in db.rows(SQL["ended"], {"id": run_id}):
        if Tally(**run.tally).held_removals:
            require_latest(db, run_id)
            _record_removals(db, run_id, is_allowed=True)
            # A command's run that never moved the dataset has changes that nobody has received yet.
            if not by_command and datasets.moves_since(db, run.dataset, run_id) is not None:
                datasets.move(db, run.dataset, run_id)


def _record_removals(db: Queryable, run_id: str, *, is_allowed: bool) -> None:
    [row] = db.rows(SQL["ended"], {"id": run_id})
    plan, tally = plans.from_json(row.plan, None, Config()), Tally(**row.tally)
    removal.record(db, plan, tally, is_allowed=is_allowed or plan.options.allow_removals)
    db.rows(SQL["write_tally"], {"id": run_id, "tally": as_json(tally)})
