"""A run's row, as a visit's transaction reads it."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from crawlerd.db.database import Session
from crawlerd.db.sql import Statements
from crawlerd.site.model.purpose import Kind
from crawlerd.site.options.plan import Plan
from crawlerd.site.report.result import INTERRUPTIONS
from crawlerd.site.report.tally import Tally
from crawlerd.site.run.run_budget import RunBudget

SQL = Statements(__file__)

PlanOf = Callable[[Session, str, int], Plan]
"""Returns the plan of a run, by its id and the plan's edition."""


class StartableKinds(NamedTuple):
    """The kinds of item that a run may start at a site."""

    site: str
    run_id: str
    kinds: list[Kind]


class _RunRow(NamedTuple):
    id: str
    state: str
    edition: int
    tally: dict[str, Any]
    open: int
    overdue: bool
    sites: Sequence[str] = ()


@dataclass
class RunState:
    plan: Plan
    budget: RunBudget
    running: bool
    overdue: bool
    open: int
    """Frontier rows that are not done."""
    sites: set[str]
    """The sites of this transaction at which the run may have work."""
    had_enough_listed: bool
    changed: bool = False

    def stop_reason(self) -> str | None:
        elapsed = math.inf if self.overdue else 0.0
        return self.budget.stop_reason(elapsed, drained=self.open <= 0)

    def has_work_at(self, site: str) -> bool:
        return site in self.sites and self.running and not self.stop_reason()

    def wanted_at(self, site: str) -> StartableKinds:
        return StartableKinds(site, self.plan.run_id, self.budget.startable_kinds())

    @property
    def must_ask_dataset(self) -> bool:
        """True once the run has run out of links, and has yet to ask for the dataset's other pages."""
        is_drained = self.open <= 0 and self.stop_reason() not in INTERRUPTIONS
        return bool(self.plan.options.name) and is_drained and not self.budget.tally.has_asked_dataset


def read(db: Session, plan_of: PlanOf, sites: Collection[str], ids: Collection[str]) -> dict[str, RunState]:
    """Returns the unfinished runs that have work at these sites or have one of these ids. It locks none."""
    rows = db.records(_RunRow, SQL["read"], {"sites": list(sites), "ids": list(ids)})
    return {row.id: _state(db, plan_of, row, set(row.sites)) for row in rows}


def lock(db: Session, plan_of: PlanOf, seen: dict[str, RunState]) -> dict[str, RunState]:
    """Locks the runs and returns them as they are now, without those that have finished since."""
    if not seen:
        return {}
    rows = db.records(_RunRow, SQL["lock"], {"ids": list(seen)})
    return {row.id: _state(db, plan_of, row, seen[row.id].sites) for row in rows}


def _state(db: Session, plan_of: PlanOf, row: _RunRow, sites: set[str]) -> RunState:
    plan = plan_of(db, row.id, row.edition)
    budget = RunBudget(plan.budget, plan.config.concurrency, Tally(**row.tally))
    return RunState(
        plan, budget, row.state == "running", row.overdue, row.open, sites, budget.has_enough_listed
    )
