"""A visit's one transaction: save what it fetched, count it, and claim the next URLs or give the site back."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crawlerd.db import queue
from crawlerd.db.database import Session
from crawlerd.db.queue import DONE, MAX_DEATHS, Job, Lease, LeaseLost, Verdict
from crawlerd.db.sql import Statements, as_json
from crawlerd.net.target import Target
from crawlerd.site.durable import VISIT
from crawlerd.site.durable.runs import read_tally
from crawlerd.site.frontier import Item
from crawlerd.site.pace import Pace
from crawlerd.site.plan import Plan
from crawlerd.site.postgres import frontier, store
from crawlerd.site.postgres.store import Packed
from crawlerd.site.request import Outcome
from crawlerd.site.store import document_id
from crawlerd.site.tally import HostTally, Tally, explain
from crawlerd.site.visit import Finding, unfetched

SQL = Statements(__file__)
_SKIPS_PER_CLAIM = 200
_SUSPECT_AFTER = 2

PlanOf = Callable[[Session, str], Plan]


class Claimed(NamedTuple):
    item: Item
    is_stored: bool


@dataclass
class Exchange:
    """What a visit brings, and what it gets."""

    lease: Lease
    pace: Pace
    findings: Sequence[Finding]
    documents: Sequence[Packed]
    width: int
    """How many URLs it wants, if the site needs no gap between them. With 0 it ends."""
    quick: int = 0
    """How many the site serves in a moment. It may claim that many, though fewer are in flight at a time."""
    rest: float = 0.0
    """The least time before the site's next visit."""
    recover: bool = False


class Answer(NamedTuple):
    claimed: list[Claimed]
    """All of one run. Empty when the lease was settled."""
    counted: list[Finding]


@dataclass
class _Run:
    plan: Plan
    running: bool
    overdue: bool
    tally: Tally
    open: int
    sites: set[str]
    changed: bool = False
    hosts: dict[str, HostTally] = field(default_factory=lambda: defaultdict(HostTally))

    @property
    def counts_hosts(self) -> bool:
        return self.plan.budget.host_pages > 0 or self.plan.budget.errors > 0

    def host(self, item: Item) -> HostTally:
        return self.hosts[Target.split(item.url).host] if self.counts_hosts else HostTally()

    def stop_reason(self) -> str | None:
        elapsed = float("inf") if self.overdue else 0.0
        return self.tally.stop_reason(
            self.plan.budget, self.plan.config.concurrency, elapsed, drained=self.open <= 0
        )


class Ledger:
    """Serves a batch of exchanges. If one of them has lost its lease, all are undone and tried one by one."""

    def __init__(self, session: Session, exchanges: Sequence[Exchange], plan_of: PlanOf) -> None:
        self._db = session
        self._exchanges = {each.lease.key: each for each in exchanges}
        if len(self._exchanges) < len(exchanges):
            raise LeaseLost  # a site was leased again while its stale holder lives in this same process
        self._plan_of = plan_of
        self._runs: dict[str, _Run] = {}
        self._answers = {site: Answer([], []) for site in self._exchanges}
        self._rows: list[dict[str, object]] = []
        self._sites_to_wake: set[str] = set()

    def serve(self) -> list[Answer]:
        exchanges = self._exchanges.values()
        # Documents go first, while no run is locked; they take the longest.
        store.save_all(self._db, (document for each in exchanges for document in each.documents))
        self._lock()
        findings = [
            (site, f)
            for site, each in self._exchanges.items()
            for f in each.findings
            if f.item.run_id in self._runs
        ]
        self._load_hosts(finding.item for _, finding in findings)
        self._add(item for _, finding in findings for item in finding.found)
        for site, finding in findings:
            self._count(site, finding)
        self._claim()
        self._write()
        self._settle([each for site, each in self._exchanges.items() if not self._answers[site].claimed])
        return list(self._answers.values())

    @property
    def left_for_lack_of_pages(self) -> int:
        return sum(
            run.open for run in self._runs.values() if run.changed and run.stop_reason() == "max_pages"
        )

    def _lock(self) -> None:
        exchanges = self._exchanges.values()
        ids = list({finding.item.run_id for each in exchanges for finding in each.findings})
        for row in self._db.rows(SQL["lock_runs"], {"sites": list(self._exchanges), "ids": ids}):
            if row.state != "finished":
                plan, tally = self._plan_of(self._db, row.id), read_tally(row.tally)
                self._runs[row.id] = _Run(
                    plan, row.state == "running", row.overdue, tally, row.open, set(row.sites)
                )
        if len(queue.hold(self._db, [each.lease for each in exchanges])) < len(exchanges):
            raise LeaseLost
        for each in exchanges:
            if each.recover:
                self._db.rows(SQL["recover"], {"site": each.lease.key, "deaths": min(1, each.lease.deaths)})

    def _add(self, items: Iterable[Item]) -> None:
        for row in frontier.add(self._db, items):
            if row.kind != "seen":
                run = self._runs[row.run_id]
                run.open += 1
                run.tally.enqueued += row.kind == "page"
                self._note_work(run, row.site)

    def _note_work(self, run: _Run, site: str) -> None:
        (run.sites if site in self._exchanges else self._sites_to_wake).add(site)

    def _count(self, site: str, finding: Finding) -> None:
        item, result, run = finding.item, finding.result, self._runs[finding.item.run_id]
        run.changed = True
        run.tally.count(item, result, run.host(item), final=finding.retry_in is None)
        self._answers[site].counted.append(finding)
        if finding.retry_in is not None:
            self._rows.append(frontier.item_row(item, delay=finding.retry_in))
            self._note_work(run, item.site)
            return
        run.open -= 1
        report: dict[str, object] = {"change": result.document.change, "size": result.document.size}
        if run.plan.single or not finding.document:
            report |= result.to_json() | {"cause": explain(result), "error": result.error is not None}
        outcome = {
            "place": run.tally.finished if item.kind == "page" else None,
            "outcome": result.outcome.value,
            "document_id": finding.document and finding.document.id,
            "report": as_json(report),
        }
        self._rows.append(frontier.item_row(item, done=True) | outcome)

    def _lanes(self, site: str) -> list[tuple[_Run, dict[str, object]]]:
        """The runs that may have work at a site."""
        return [
            (run, {"site": site, "run_id": run_id, "started_only": run.tally.is_full(run.plan.budget)})
            for run_id, run in self._runs.items()
            if site in run.sites and run.running and not run.stop_reason()
        ]

    def _width(self, site: str, run: _Run) -> int:
        exchange = self._exchanges[site]
        paced = exchange.pace.gap(run.plan.config) > 0 or run.plan.config.host_rate > 0
        # A budget that is counted after the fetch is passed by whatever was claimed ahead.
        ahead = 0 if run.plan.budget.bytes > 0 or run.plan.budget.errors > 0 else exchange.quick
        return 1 if paced else min(exchange.width, max(run.plan.site_concurrency, ahead))

    def _claim(self) -> None:
        # A random run each time shares a site evenly among the runs that want it.
        lanes = []
        for site, exchange in self._exchanges.items():
            if exchange.width and (options := self._lanes(site)):
                run, lane = random.choice(options)
                lanes.append(
                    lane | {"count": _SKIPS_PER_CLAIM if run.counts_hosts else self._width(site, run)}
                )
        rows = self._db.rows(SQL["pick"], {"lanes": as_json(lanes)}) if lanes else []
        items = [frontier.read_item(row) for row in rows]
        self._load_hosts(items)
        ids = [document_id(item.url) for item in items]
        stored = {row.id for row in self._db.rows(SQL["stored"], {"ids": ids})} if ids else set()
        closed: set[str] = set()
        for row, item, identifier in zip(rows, items, ids, strict=True):
            if item.site not in closed and not self._admit(item, row.deaths, is_stored=identifier in stored):
                closed.add(item.site)

    def _admit(self, item: Item, deaths: int, *, is_stored: bool) -> bool:
        """Returns whether the item's visit has room for more."""
        run, claimed = self._runs[item.run_id], self._answers[item.site].claimed
        if (run.tally.is_full(run.plan.budget) and not item.started) or (
            claimed and deaths >= _SUSPECT_AFTER
        ):
            return False
        run.changed = True
        if deaths >= MAX_DEATHS:
            self._count(
                item.site, unfetched(item, Outcome.FAILED, "it kept killing the worker", RuntimeError())
            )
        elif reason := run.tally.admit(item, run.plan.budget, run.host(item)):
            self._count(item.site, unfetched(item, Outcome.SKIPPED, reason))
        else:
            claimed.append(Claimed(item, is_stored))
            self._rows.append(frontier.item_row(item, in_flight=True))
            return deaths < _SUSPECT_AFTER and len(claimed) < self._width(item.site, run)
        return True

    def _load_hosts(self, items: Iterable[Item]) -> None:
        wanted = {(i.run_id, Target.split(i.url).host) for i in items if self._runs[i.run_id].counts_hosts}
        if missing := [
            {"run_id": run, "host": host} for run, host in wanted if host not in self._runs[run].hosts
        ]:
            for row in self._db.rows(SQL["hosts"], {"hosts": as_json(missing)}):
                self._runs[row.run_id].hosts[row.host] = HostTally(row.pages, row.failures)

    def _write(self) -> None:
        runs: list[dict[str, Any]] = [
            {"id": run_id, "tally": run.tally, "open": run.open, "stopped_by": run.stop_reason()}
            for run_id, run in self._runs.items()
            if run.changed
        ]
        if runs:
            both = f"WITH items AS ({frontier.SQL['write']}) {SQL['write_runs']}"
            self._db.rows(both, {"items": as_json(self._rows), "runs": as_json(runs)})
        if hosts := [
            {"run_id": run_id, "host": name, "pages": host.pages, "failures": host.failures}
            for run_id, run in self._runs.items()
            for name, host in run.hosts.items()
        ]:
            self._db.rows(SQL["write_hosts"], {"hosts": as_json(hosts)})
        queue.enqueue(self._db, VISIT, (Job(site, site) for site in self._sites_to_wake))

    def _settle(self, ending: Sequence[Exchange]) -> None:
        if not ending:
            return
        lanes = [lane for each in ending for _, lane in self._lanes(each.lease.key)]
        ready = dict(self._db.rows(SQL["next_ready"], {"lanes": as_json(lanes)})) if lanes else {}
        verdicts = []
        for each in ending:
            now, work_in = time.monotonic(), ready.get(each.lease.key)
            wait = max(0.0, each.pace.hold - now)
            # The row carries the pace, so it stays until the site may be asked again, even with nothing to do.
            later = Verdict("later", max(wait, each.rest, work_in or 0), each.pace.to_memo(now))
            verdicts.append(
                (each.lease, DONE._replace(memo=later.memo) if work_in is None and not wait else later)
            )
        queue.settle(self._db, verdicts)
        if any(verdict.fate == "later" and not verdict.delay for _, verdict in verdicts):
            queue.announce(self._db, VISIT)
