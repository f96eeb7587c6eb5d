"""A visit's one transaction: save what it fetched, count it, and claim the next URLs or give the site back."""

import random
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from crawlerd.db import queue
from crawlerd.db.database import Session
from crawlerd.db.queue import DONE, MAX_DEATHS, Job, LeaseLost, Verdict
from crawlerd.db.sql import Statements, as_json
from crawlerd.net.target import Target
from crawlerd.site.book import RunBook
from crawlerd.site.dataset import captures, datasets, removal
from crawlerd.site.dataset.datasets import PageId
from crawlerd.site.durable import VISIT, runs
from crawlerd.site.durable.exchange import Answer, Claim, Claimed, Exchange, Leave
from crawlerd.site.frontier import Item
from crawlerd.site.plan import Plan
from crawlerd.site.postgres import frontier
from crawlerd.site.postgres.codec import read_jar, write_jar
from crawlerd.site.render.pool import BrowserPool
from crawlerd.site.request import Outcome
from crawlerd.site.rules.purpose import PURPOSES
from crawlerd.site.rules.via import Via
from crawlerd.site.store import document_id
from crawlerd.site.tally import HostTally
from crawlerd.site.visit import Finding, already_checked, put_back, skipped, unfetched

SQL = Statements(__file__, captures.SQL)
_WRITE = f"WITH items AS ({frontier.SQL['write']}), results AS ({SQL['add_results']}) {SQL['write_runs']}"
_SKIPS_PER_CLAIM = 200
_SUSPECT_AFTER = 2
_PAUSE_FOR_A_BROWSER = 0.5

PlanOf = Callable[[Session, str, int], Plan]
"""Returns the plan of a run, by its id and the plan's edition."""


class RunsEnded(Exception):
    """These runs ended while their pages were fetched. The transaction must be made again without those."""

    def __init__(self, ids: Collection[str]) -> None:
        self.ids = ids


@dataclass
class _Run:
    """A run whose row this transaction has locked."""

    plan: Plan
    book: RunBook
    running: bool
    overdue: bool
    open: int
    sites: set[str]
    """The sites of this transaction at which it may have work."""
    was_covered: bool
    changed: bool = False

    def stop_reason(self) -> str | None:
        return self.book.stop_reason(float("inf") if self.overdue else 0.0, drained=self.open <= 0)

    @property
    def has_seen_all(self) -> bool:
        """True if a page that it has not reached can be taken as gone."""
        return self.open <= 0 and not self.book.tally.blind_spots and not self.book.tally.passed_over


class Ledger:
    """Serves a batch of exchanges. If one of them has lost its lease, all are undone and tried one by one."""

    def __init__(
        self,
        session: Session,
        exchanges: Sequence[Exchange],
        plan_of: PlanOf,
        ended: Collection[str],
        browsers: BrowserPool,
    ) -> None:
        self._db = session
        self._exchanges = {each.lease.key: each for each in exchanges}
        if len(self._exchanges) < len(exchanges):
            raise LeaseLost  # a site was leased again while its stale holder lives in this same process
        self._plan_of = plan_of
        self._ended = ended
        self._browsers = browsers
        self._left_to_others: set[str] = set()
        """Sites with work that this process cannot take now, for lack of a browser."""
        self._runs: dict[str, _Run] = {}
        self._answers = {site: Answer() for site in self._exchanges}
        self._items: list[dict[str, object]] = []
        self._results: list[dict[str, object]] = []
        self._sites_to_wake: set[str] = set()

    def serve(self) -> list[Answer]:
        findings = self._save()  # first, while no run is locked, since it takes the longest
        self._lock({finding.item.run_id for _, finding in findings})
        self._save_cookies()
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

    def _save(self) -> list[tuple[str, Finding]]:
        """Saves the captures, and returns the findings to count, each with its site."""
        new = [
            c for each in self._exchanges.values() for c in each.batch.captures if c.run_id not in self._ended
        ]
        unsaved = {(each.run_id, each.key) for each in captures.save(self._db, new)}
        datasets.advance(self._db, [each for each in new if (each.run_id, each.key) not in unsaved])
        findings = []
        for site, exchange in self._exchanges.items():
            for finding in exchange.batch.findings:
                item = finding.item
                if item.run_id not in self._ended:
                    findings.append(
                        (site, put_back(item, 0) if (item.run_id, item.key) in unsaved else finding)
                    )
        return findings

    def _lock(self, with_findings: set[str]) -> None:
        exchanges = self._exchanges.values()
        for row in self._db.rows(
            SQL["lock_runs"], {"sites": list(self._exchanges), "ids": list(with_findings)}
        ):
            if row.state != "finished":
                plan = self._plan_of(self._db, row.id, row.edition)
                book = RunBook(plan.budget, plan.config.concurrency, runs.read_tally(row.tally))
                running = row.state == "running"
                self._runs[row.id] = _Run(
                    plan, book, running, row.overdue, row.open, set(row.sites), book.is_covered
                )
        if ended := with_findings - self._runs.keys():
            raise RunsEnded(ended)
        if len(queue.hold(self._db, [each.lease for each in exchanges])) < len(exchanges):
            raise LeaseLost
        for each in exchanges:
            if each.recover:
                self._db.rows(SQL["recover"], {"site": each.lease.key, "deaths": min(1, each.lease.deaths)})

    def _save_cookies(self) -> None:
        jars = []
        for site, exchange in self._exchanges.items():
            batch = exchange.batch
            if batch.jar is not None and (run_id := batch.findings[0].item.run_id) not in self._ended:
                jars.append({"run_id": run_id, "site": site, "cookies": write_jar(batch.jar)})
        if jars:
            self._db.rows(SQL["write_jars"], {"jars": as_json(jars)})

    def _add(self, items: Iterable[Item]) -> None:
        for added in frontier.add(self._db, items):
            run = self._runs[added.run_id]
            if added.kind == "page":
                run.book.note_queued(1, listed=Via.from_hint(added.source_hint, 0).is_sitemap_entry)
            if PURPOSES[added.kind].serves_a_page:
                run.book.note_serving(1)
            if added.kind != "seen":
                run.open += 1
                self._note_work(run, added.site)

    def _note_work(self, run: _Run, site: str) -> None:
        if site in self._exchanges:
            run.sites.add(site)
        else:
            self._sites_to_wake.add(site)

    def _count(self, site: str, finding: Finding) -> None:
        item, run = finding.item, self._runs[finding.item.run_id]
        run.changed = True
        run.book.count(finding)
        self._answers[site].counted.append(finding)
        if finding.retry_in is not None:
            self._items.append(frontier.item_row(item, delay=finding.retry_in))
            self._note_work(run, item.site)
            return
        run.open -= 1
        self._items.append(frontier.item_row(item, done=True))
        if finding.is_recorded:
            run.book.tally.places += 1
            self._results.append(captures.result_row(run.plan, finding, run.book.tally.places))
        if finding.result.document.change == "removed":
            datasets.forget(
                self._db, [PageId(run.plan.options.name, document_id(finding.result.document.url))]
            )

    def _lanes(self, site: str) -> list[tuple[_Run, dict[str, object]]]:
        """Returns the runs that may have work at a site, each with the kinds of item that it may start."""
        return [
            (run, {"site": site, "run_id": run_id, "kinds": run.book.startable_kinds()})
            for run_id, run in self._runs.items()
            if site in run.sites and run.running and not run.stop_reason()
        ]

    def _lanes_for_us(self, site: str) -> list[tuple[_Run, dict[str, object]]]:
        lanes = self._lanes(site)
        ours = [(run, lane) for run, lane in lanes if not run.plan.renders or self._can_render(run)]
        if lanes and not ours:
            self._left_to_others.add(site)
        return ours

    def _can_render(self, run: _Run) -> bool:
        """Also notes in the run why it waits, until a node that has a browser comes by."""
        obstacle = self._browsers.obstacle()
        waiting = (
            f"it needs a node with a browser; on the last one that tried, {obstacle}" if obstacle else ""
        )
        if run.book.tally.waiting != waiting:
            run.book.tally.waiting, run.changed = waiting, True
        return not obstacle and not self._browsers.is_busy

    def _width(self, site: str, run: _Run) -> int:
        exchange, plan = self._exchanges[site], run.plan
        if isinstance(exchange.then, Leave):
            return 0
        if exchange.pace.gap(plan.config) > 0 or plan.config.host_rate > 0:
            return 1
        if plan.budget.bytes > 0 or plan.budget.errors > 0:
            # These are counted after the fetch, so whatever is claimed ahead would pass them.
            return min(exchange.then.most, plan.site_concurrency)
        return min(exchange.then.most, max(plan.site_concurrency, exchange.then.served_lately))

    def _claim(self) -> None:
        lanes = []
        for site, exchange in self._exchanges.items():
            if isinstance(exchange.then, Claim) and (options := self._lanes_for_us(site)):
                run, lane = random.choice(options)  # this shares a site evenly among the runs that want it
                self._answers[site].bytes_left = run.book.bytes_left
                may_skip = run.book.counts_hosts or run.plan.options.check_links
                lanes.append(lane | {"count": _SKIPS_PER_CLAIM if may_skip else self._width(site, run)})
        rows = self._db.rows(SQL["pick"], {"lanes": as_json(lanes)}) if lanes else []
        items = [frontier.read_item(row) for row in rows]
        self._load_hosts(items)
        stored = self._stored_urls(items)
        checked = self._needless_checks(items)
        served: set[str] = set()
        for row, item in zip(rows, items, strict=True):
            if row.cookies and not self._answers[item.site].jar:
                self._answers[item.site].jar = read_jar(row.cookies)
            if (item.run_id, item.key) in checked:
                self._count(item.site, already_checked(item))
            elif item.site not in served and not self._admit(Claimed(item, item.url in stored), row.deaths):
                served.add(item.site)

    def _needless_checks(self, items: Sequence[Item]) -> set[tuple[str, str]]:
        """Returns the run and key of the checks whose URL the run has fetched already."""
        checks = [
            {
                "run_id": item.run_id,
                "key": item.key,
                "page_key": Item(item.url).key,
                "document_id": document_id(item.url),
            }
            for item in items
            if item.kind == "check"
        ]
        return (
            {
                (row.run_id, row.key)
                for row in self._db.rows(SQL["needless_checks"], {"checks": as_json(checks)})
            }
            if checks
            else set()
        )

    def _stored_urls(self, items: Sequence[Item]) -> set[str]:
        """Returns the URLs that may have an earlier capture. In a dataset, most have."""
        in_datasets = {item.url for item in items if self._runs[item.run_id].plan.options.name}
        by_id = {document_id(item.url): item.url for item in items if item.url not in in_datasets}
        rows = self._db.rows(SQL["stored"], {"ids": list(by_id)}) if by_id else []
        return in_datasets | {by_id[row.id] for row in rows}

    def _admit(self, candidate: Claimed, deaths: int) -> bool:
        """Returns whether the item's visit has room for more. A suspect goes alone, so that a death is its own."""
        item = candidate.item
        run, claimed = self._runs[item.run_id], self._answers[item.site].claimed
        is_suspect = deaths >= _SUSPECT_AFTER
        if run.book.must_wait(item) or (claimed and is_suspect):
            return False
        run.changed = True
        if deaths >= MAX_DEATHS:
            self._count(
                item.site, unfetched(item, Outcome.FAILED, "it kept killing the worker", RuntimeError())
            )
            return True
        if cause := run.book.admit(item):
            self._count(item.site, skipped(item, cause))
            return True
        claimed.append(candidate)
        self._items.append(frontier.item_row(item, in_flight=True))
        return not is_suspect and len(claimed) < self._width(item.site, run)

    def _load_hosts(self, items: Iterable[Item]) -> None:
        wanted = {
            (i.run_id, Target.split(i.url).host) for i in items if self._runs[i.run_id].book.counts_hosts
        }
        missing = [
            {"run_id": run, "host": host} for run, host in wanted if host not in self._runs[run].book.hosts
        ]
        if missing:
            for row in self._db.rows(SQL["hosts"], {"hosts": as_json(missing)}):
                self._runs[row.run_id].book.hosts[row.host] = HostTally(row.pages, row.failures)

    def _write(self) -> None:
        changed = {run_id: run for run_id, run in self._runs.items() if run.changed}
        self._write_runs(changed)
        for run_id, run in changed.items():
            if run.plan.options.name and run.has_seen_all:
                self._remove_unreached(run_id, run)
            if run.was_covered and not run.book.is_covered:
                runs.wake(self._db, run_id)  # its sitemaps are wanted again
        self._write_hosts()
        queue.enqueue(self._db, VISIT, (Job(site, site) for site in self._sites_to_wake))

    def _write_runs(self, changed: dict[str, _Run]) -> None:
        rows = [
            {"id": run_id, "tally": run.book.tally, "open": run.open, "stopped_by": run.stop_reason()}
            for run_id, run in changed.items()
        ]
        if rows:
            self._db.rows(
                _WRITE,
                {"items": as_json(self._items), "results": as_json(self._results), "runs": as_json(rows)},
            )
            self._items, self._results = [], []

    def _remove_unreached(self, run_id: str, run: _Run) -> None:
        tally = run.book.tally
        if count := removal.remove_unreached(self._db, run_id, run.plan.options.name, tally.places):
            tally.places += count
            tally.changes["removed"] = tally.changes.get("removed", 0) + count
            self._write_runs({run_id: run})

    def _write_hosts(self) -> None:
        hosts = [
            {"run_id": run_id, "host": name, "pages": host.pages, "failures": host.failures}
            for run_id, run in self._runs.items()
            for name, host in run.book.hosts.items()
        ]
        if hosts:
            self._db.rows(SQL["write_hosts"], {"hosts": as_json(hosts)})

    def _settle(self, ending: Sequence[Exchange]) -> None:
        if not ending:
            return
        lanes = [lane for each in ending for _, lane in self._lanes(each.lease.key)]
        ready = dict(self._db.rows(SQL["next_ready"], {"lanes": as_json(lanes)})) if lanes else {}
        for site in self._left_to_others:
            if ready.get(site) is not None:
                ready[site] = max(ready[site], _PAUSE_FOR_A_BROWSER)
        verdicts = [(each.lease, _verdict(each, ready.get(each.lease.key))) for each in ending]
        queue.settle(self._db, verdicts)
        if any(verdict.fate == "later" and not verdict.delay for _, verdict in verdicts):
            queue.announce(self._db, VISIT)


def _verdict(exchange: Exchange, work_in: float | None) -> Verdict:
    """The job's row carries the pace, so it stays until the site may be asked again, even with nothing to do."""
    now = time.monotonic()
    wait, memo = max(0.0, exchange.pace.hold - now), exchange.pace.to_memo(now)
    if work_in is None and not wait:
        return DONE._replace(memo=memo)
    stay_away = exchange.then.stay_away if isinstance(exchange.then, Leave) else 0.0
    return Verdict("later", max(wait, stay_away, work_in or 0), memo)
