"""A visit's one transaction: save what it fetched, count it, and claim the next URLs or give the site back.

The run's row is locked for the counting, which keeps its budget exact. All that can be done without that lock
comes first, so that the visits of other processes seldom wait for it.
"""

import random
import time
from collections.abc import Collection, Iterable, Sequence

from crawlerd.db import queue
from crawlerd.db.database import Session
from crawlerd.db.queue import DONE, Job, LeaseLost, Priority, Verdict
from crawlerd.db.sql import Statements, as_json
from crawlerd.net.target import RequestTarget
from crawlerd.site.durable import VISIT, candidates, run_state, runs
from crawlerd.site.durable.candidates import Candidate
from crawlerd.site.durable.exchange import Batch, Claim, Claimed, Leave, SaveRequest, SaveResult
from crawlerd.site.durable.run_state import PlanOf, RunState
from crawlerd.site.fetch.request import Outcome
from crawlerd.site.frontier import Item
from crawlerd.site.model.purpose import PURPOSES
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import captures, frontier, removal, results
from crawlerd.site.postgres.codec import read_jar, write_jar
from crawlerd.site.render.pool import BrowserPool
from crawlerd.site.report.tally import HostTally
from crawlerd.site.run.visit import Finding, already_checked, put_back, skipped, unfetched

SQL = Statements(__file__)
# One round trip, since the run's row is locked meanwhile. It returns the leases that are still held.
_WRITE = (
    f"WITH items AS ({frontier.SQL['write']}), results AS ({results.SQL['add']}), "
    f"runs AS ({SQL['write_runs']}) {queue.SQL['hold']}"
)
_SKIPS_PER_CLAIM = 200
_SUSPECT_AFTER = 2
_MAX_DEATHS = 5
_PAUSE_FOR_A_BROWSER = 0.5


class RunsEnded(Exception):
    """These runs ended while their pages were fetched. The transaction must be made again without those."""

    def __init__(self, ids: Collection[str]) -> None:
        self.ids = ids


class SaveAndClaim:
    """Runs the save requests of several visits. If one has lost its lease, all are rolled back and run singly."""

    def __init__(
        self,
        session: Session,
        requests: Sequence[SaveRequest],
        plan_of: PlanOf,
        ended: Collection[str],
        browsers: BrowserPool,
    ) -> None:
        self._db = session
        self._requests = {each.lease.key: each for each in requests}
        if len(self._requests) < len(requests):
            raise LeaseLost  # This process leased a site again while an expired visit to it still runs.
        self._plan_of = plan_of
        self._ended = ended
        self._browsers = browsers
        self._left_to_others: set[str] = set()
        """Sites with work that this process cannot take now, for lack of a browser."""
        self._browser_obstacles: dict[str, str | None] = {}
        """Why this process cannot render, for each run that it was asked to render for."""
        self._jars: dict[tuple[str, str], str] = {}
        """The cookies that this transaction stores, by run and site."""
        self._runs: dict[str, RunState] = {}
        self._replies = {site: SaveResult() for site in self._requests}
        self._items: list[dict[str, object]] = []
        self._results: list[dict[str, object]] = []
        self._sites_to_wake: set[str] = set()

    def run(self) -> list[SaveResult]:
        findings = self._save_captures()
        with_findings = {finding.item.run_id for _, finding in findings}
        offered = frontier.offer(self._db, [item for _, finding in findings for item in finding.found])
        seen = run_state.read(self._db, self._plan_of, self._requests, with_findings)
        picked = self._pick(seen)

        self._lock(seen, with_findings)
        self._save_cookies()
        self._load_hosts([*(finding.item for _, finding in findings), *(each.item for each in picked)])
        frontier.move_nearer(self._db, offered.nearer, [each.item for each in picked])
        self._count_added(offered.added)
        for site, finding in findings:
            self._count(site, finding)
        self._claim(picked)
        self._write()
        self._settle([each for site, each in self._requests.items() if not self._replies[site].claimed])
        return list(self._replies.values())

    @property
    def left_for_lack_of_pages(self) -> int:
        return sum(
            run.open for run in self._runs.values() if run.changed and run.stop_reason() == "max_pages"
        )

    def _save_captures(self) -> list[tuple[str, Finding]]:
        """Returns the findings to count, each with its site."""
        batches = self._batches_to_save()
        new = [capture for batch in batches.values() for capture in batch.captures]
        unsaved = {(each.run_id, each.key) for each in captures.save(self._db, new)}
        findings = []
        for site, batch in batches.items():
            for finding in batch.findings:
                item = finding.item
                if (item.run_id, item.key) in unsaved:
                    findings.append((site, put_back(item, 0)))
                else:
                    findings.append((site, finding))
        return findings

    def _batches_to_save(self) -> dict[str, Batch]:
        """Returns each site's batch, unless that is empty or its run has ended."""
        batches = {}
        for site, request in self._requests.items():
            if request.batch.findings and request.batch.run_id not in self._ended:
                batches[site] = request.batch
        return batches

    def _pick(self, seen: dict[str, RunState]) -> list[Candidate]:
        """Reads the next items of each site that wants more, from one of the runs that have work there."""
        asked = []
        for site, request in self._requests.items():
            if request.recover:
                candidates.recover(self._db, request.lease)
            if isinstance(request.then, Claim) and (run := self._choose_run(site, seen.values())):
                may_skip = run.budget.counts_hosts or run.plan.options.check_links
                count = _SKIPS_PER_CLAIM if may_skip else _most_to_claim(request, run.plan)
                asked.append((run.wanted_at(site), count))
        return candidates.pick(self._db, asked, seen)

    def _choose_run(self, site: str, seen: Iterable[RunState]) -> RunState | None:
        """The choice is random, which shares a site evenly among the runs that want it."""
        with_work = [run for run in seen if run.has_work_at(site)]
        ours = [run for run in with_work if self._can_take(run.plan)]
        if ours:
            return random.choice(ours)
        if with_work:
            self._left_to_others.add(site)
        return None

    def _can_take(self, plan: Plan) -> bool:
        if not plan.renders:
            return True
        obstacle = self._browsers.obstacle()
        self._browser_obstacles[plan.run_id] = obstacle
        return not obstacle and not self._browsers.is_busy

    def _lock(self, seen: dict[str, RunState], with_findings: set[str]) -> None:
        self._runs = run_state.lock(self._db, self._plan_of, seen)
        if ended := with_findings - self._runs.keys():
            raise RunsEnded(ended)

    def _save_cookies(self) -> None:
        for site, batch in self._batches_to_save().items():
            if batch.jar is not None:
                self._jars[batch.run_id, site] = write_jar(batch.jar)
        if self._jars:
            jars = [
                {"run_id": run_id, "site": site, "cookies": jar} for (run_id, site), jar in self._jars.items()
            ]
            self._db.rows(SQL["write_jars"], {"jars": as_json(jars)})

    def _count_added(self, added: Iterable[Item]) -> None:
        for item in added:
            run = self._runs[item.run_id]
            if item.kind == "page":
                run.budget.note_queued(1, listed=item.via.is_sitemap_entry)
            if PURPOSES[item.kind].serves_a_page:
                run.budget.note_serving(1)
            if item.kind != "seen":
                run.open += 1
                self._note_work(run, item.site)

    def _note_work(self, run: RunState, site: str) -> None:
        if site in self._requests:
            run.sites.add(site)
        else:
            self._sites_to_wake.add(site)

    def _count(self, site: str, finding: Finding) -> None:
        item, run = finding.item, self._runs[finding.item.run_id]
        run.changed = True
        run.budget.count(finding)
        self._replies[site].counted.append(finding)
        if finding.retry_in is not None:
            self._items.append(frontier.item_row(item, delay=finding.retry_in))
            self._note_work(run, item.site)
            return
        run.open -= 1
        self._items.append(frontier.item_row(item, done=True))
        if finding.is_recorded:
            run.budget.tally.places += 1
            self._results.append(results.new_row(run.plan, finding, run.budget.tally.places))

    def _claim(self, picked: Sequence[Candidate]) -> None:
        """Admits the candidates that their runs still want, now that the findings are counted."""
        self._note_missing_browser()
        wanted = [each for each in picked if self._has_work(each.item.run_id, each.item.site)]
        full_sites: set[str] = set()
        for candidate in wanted:
            item = candidate.item
            if candidate.is_needless:
                self._count(item.site, already_checked(item))
            elif item.site not in full_sites and not self._admit(candidate):
                full_sites.add(item.site)

    def _has_work(self, run_id: str, site: str) -> bool:
        return run_id in self._runs and self._runs[run_id].has_work_at(site)

    def _note_missing_browser(self) -> None:
        """Notes in each run that renders why it waits, until a node with a browser takes it."""
        for run_id, obstacle in self._browser_obstacles.items():
            waiting = ""
            if obstacle:
                waiting = f"it needs a node with a browser; on the last one that tried, {obstacle}"
            run = self._runs.get(run_id)
            if run and run.budget.tally.waiting != waiting:
                run.budget.tally.waiting = waiting
                run.changed = True

    def _admit(self, candidate: Candidate) -> bool:
        """Returns whether the visit can claim more. A URL that may kill workers is claimed alone, to be sure of it."""
        item = candidate.item
        run, answer = self._runs[item.run_id], self._replies[item.site]
        is_suspect = candidate.deaths >= _SUSPECT_AFTER
        if run.budget.must_wait(item) or (answer.claimed and is_suspect):
            return False
        run.changed = True
        if candidate.deaths >= _MAX_DEATHS:
            finding = unfetched(item, Outcome.FAILED, "it kept killing the worker", RuntimeError())
            self._count(item.site, finding)
            return True
        if cause := run.budget.admit(item):
            self._count(item.site, skipped(item, cause))
            return True
        if not answer.claimed:
            answer.bytes_left = run.budget.bytes_left
            cookies = self._jars.get((item.run_id, item.site), candidate.cookies)
            answer.jar = read_jar(cookies) if cookies else []
        answer.claimed.append(Claimed(item, candidate.may_be_stored))
        self._items.append(frontier.item_row(item, delay=None))
        if item.kind == "sitemap" and run.plan.budget.limits_pages:
            return False  # Its entries may fill the budget, and then no further sitemap is needed.
        return not is_suspect and len(answer.claimed) < _most_to_claim(self._requests[item.site], run.plan)

    def _load_hosts(self, items: Iterable[Item]) -> None:
        hosts = set()
        for item in items:
            run = self._runs.get(item.run_id)
            if run and run.budget.counts_hosts:
                hosts.add((item.run_id, RequestTarget.split(item.url).host))
        if not hosts:
            return
        wanted = [{"run_id": run_id, "host": host} for run_id, host in hosts]
        for row in self._db.rows(SQL["hosts"], {"hosts": as_json(wanted)}):
            self._runs[row.run_id].budget.hosts[row.host] = HostTally(row.pages, row.failures)

    def _write(self) -> None:
        changed = {run_id: run for run_id, run in self._runs.items() if run.changed}
        self._write_runs(changed)
        for run_id, run in changed.items():
            if run.must_ask_dataset:
                self._ask_for_unreached(run_id, run)
            if run.had_enough_listed and not run.budget.has_enough_listed:
                runs.wake(self._db, run_id)  # The run needs its sitemaps again.
            if reason := run.stop_reason():
                runs.end(self._db, [run_id], reason)
        self._write_hosts()
        queue.enqueue(self._db, VISIT, (Job(site, site) for site in self._sites_to_wake), Priority.BULK)

    def _write_runs(self, changed: dict[str, RunState]) -> None:
        """Writes the items, results and counts, and checks that every site's lease is still held."""
        rows = [
            {"id": run_id, "tally": run.budget.tally, "open": run.open} for run_id, run in changed.items()
        ]
        leases = [each.lease for each in self._requests.values()]
        written = {"items": as_json(self._items), "results": as_json(self._results), "runs": as_json(rows)}
        if len(self._db.rows(_WRITE, written | queue.hold_parameters(leases))) < len(leases):
            raise LeaseLost
        self._items, self._results = [], []

    def _ask_for_unreached(self, run_id: str, run: RunState) -> None:
        unreached = removal.items_to_ask_for(self._db, run.plan, run.budget.tally)
        self._count_added(frontier.offer(self._db, unreached).added)
        self._write_runs({run_id: run})

    def _write_hosts(self) -> None:
        hosts = [
            {"run_id": run_id, "host": name, "pages": host.pages, "failures": host.failures}
            for run_id, run in self._runs.items()
            for name, host in run.budget.hosts.items()
        ]
        if hosts:
            self._db.rows(SQL["write_hosts"], {"hosts": as_json(hosts)})

    def _settle(self, ending: Sequence[SaveRequest]) -> None:
        if not ending:
            return
        ready = self._seconds_until_work([each.lease.key for each in ending])
        verdicts = [(each.lease, _verdict(each, ready.get(each.lease.key))) for each in ending]
        queue.settle(self._db, verdicts)
        if any(verdict.fate == "later" and not verdict.delay for _, verdict in verdicts):
            queue.announce(self._db, VISIT)

    def _seconds_until_work(self, sites: Sequence[str]) -> dict[str, float]:
        wanted = []
        for run in self._runs.values():
            wanted += [run.wanted_at(site) for site in sites if run.has_work_at(site)]
        ready = candidates.seconds_until_work(self._db, wanted)
        for site in self._left_to_others & ready.keys():
            ready[site] = max(ready[site], _PAUSE_FOR_A_BROWSER)
        return ready


def _most_to_claim(request: SaveRequest, plan: Plan) -> int:
    if isinstance(request.then, Leave):
        return 0
    if request.pace.gap(plan.config) > 0 or plan.config.host_rate > 0:
        return 1
    if plan.budget.bytes > 0 or plan.budget.errors > 0:
        # These are counted after the fetch, so whatever is claimed ahead would pass them.
        return min(request.then.most, plan.site_concurrency)
    return min(request.then.most, max(plan.site_concurrency, request.then.recent_rate))


def _verdict(request: SaveRequest, work_in: float | None) -> Verdict:
    """The job's row carries the pace, so it stays until the site may be asked again, even with nothing to do."""
    now = time.monotonic()
    wait, memo = max(0.0, request.pace.hold - now), request.pace.to_memo(now)
    if work_in is None and not wait:
        return DONE._replace(memo=memo)
    min_delay = request.then.min_delay if isinstance(request.then, Leave) else 0.0
    return Verdict("later", max(wait, min_delay, work_in or 0), memo, Priority.BULK)
