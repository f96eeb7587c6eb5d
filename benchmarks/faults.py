"""Three nodes sync catalogs and crawl sites under injected faults; the servers' records are then checked."""

import json
import random
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from benchmarks import archive_checks, half_failures, mishaps
from benchmarks.fleet import SITES, Fleet
from benchmarks.harness import CRAWLERD, arguments
from benchmarks.mishaps import LEASE_SECONDS, POISON, within
from crawlerd.sandbox.server import Reply
from tests.bucket import Bucket
from tests.support import gaps, is_alive

DELAY = 0.1
USUAL_GAP = 0.7
"""The mean of the seconds between two faults."""
MOST_AT_ONCE = 24
MOST_RUNS_AT_ONCE = 3
FAULTS_FOR_ONE_MISTAKE = 200
"""So many faults may, by chance, kill five workers in a row under one healthy catalog."""
PAGES_PER_SITE = 5
LIMITED_PUSHES_PER_SECOND = 2
KEYS = {
    "leaseSeconds": LEASE_SECONDS,
    "fetchTimeoutSeconds": 5,
    "indexIntervalSeconds": 1,
    "catalogIntervalSeconds": 0.2,
    "registryCacheTtl": "3s",
    "archiveSeconds": 2,
    "auditAfterSeconds": 1,
    "auditRequestsPerMinute": 1200,
    "maxPushBytes": 4000,
    "shutdownGraceSeconds": 2,
    "webPerHostDelay": f"{DELAY}s",
}
WITHOUT_TOKEN_CHECKS = """
from crawlerd.cli import main
from crawlerd.db import queue
settle = queue.settle
queue.Lease.check = lambda lease: None
queue.hold = lambda db, leases: {lease.token for lease in leases}
queue.settle = lambda db, settled: settle(db, settled) | {lease.token for lease, _ in settled}
main()
"""


class Trial(Fleet):
    def __enter__(self):
        self.on_push, self.down_until, self.budgets = {}, defaultdict(float), {}
        self.mistaken, self.lost_hidings = set(), set()
        self.bucket = self.enter_context(Bucket())
        self.bucket.intercept = self._at_bucket
        self._keys["webBodyStore"] = self.bucket.location
        super().__enter__()
        self.tables = half_failures.tables(self.postgres.dsn)
        half_failures.install_disk(self.postgres.dsn)
        self.sandbox.dedi.intercept = lambda request: self._outage("registry")
        self._admitted = deque([0.0] * LIMITED_PUSHES_PER_SECOND, LIMITED_PUSHES_PER_SECOND)
        self.discovery.intercept = self.other_discovery.intercept = self._at_discovery
        self.web.intercept = self._page
        return self

    def _outage(self, name):
        return Reply(503) if time.monotonic() < self.down_until[name] else None

    def _at_bucket(self, method, path):
        return (503, b"") if self._outage("bucket") else None

    def _at_discovery(self, request):
        self.on_push.get(json.loads(request.body)["message"]["catalogs"][0]["id"], lambda: None)()
        return self._outage("discovery") or self._rate_limit()

    def _rate_limit(self):
        now = time.monotonic()
        if now < self.down_until["unlimited pushes"] and now - self._admitted[0] < 1:
            return Reply(429, headers={"Retry-After": "1"})
        self._admitted.append(now)
        return None

    def _page(self, request):
        """/RUN/N links to the next page of every site."""
        if request.path == "/robots.txt":
            return None
        _, run, number = request.path.split("/")
        urls = [f"http://{site}:{self.web.port}/{run}/{(int(number) + 1) % PAGES_PER_SITE}" for site in SITES]
        return Reply(
            200, "".join(f'<a href="{url}">next</a>' for url in urls).encode(), {"Content-Type": "text/html"}
        )

    def keep_editing(self, chance, stop):
        while not stop.wait(0.15):
            catalog_id = f"shop{chance.randrange(6)}.example/c{chance.randrange(4)}"
            publisher = self.publisher(catalog_id.partition("/")[0])
            if publisher.entries.get(catalog_id, {}).get("retiredAt"):
                continue
            if chance.random() < 0.02:
                with self.publishing:
                    publisher.retire(catalog_id)
            else:
                self.publish(catalog_id, chance.randrange(40), compact=chance.random() < 0.2)

    def keep_crawling(self, chance, stop):
        while not stop.wait(1.5):
            # The sites' pace limits the work, so a long seed would otherwise end with a backlog of runs.
            running = self.sql("SELECT count(*) FROM crawlerd.crawl_run WHERE state = 'running'")
            if not running or running[0][0] >= MOST_RUNS_AT_ONCE:
                continue
            name, budget = f"run{len(self.budgets)}", chance.choice([5, 13, 100])
            self.budgets[name] = budget
            wanted = {
                "seeds": [f"http://{site}:{self.web.port}/{name}/0" for site in SITES],
                "max_pages": budget,
            }
            self.call("POST", "/v1/runs", wanted | {"follow_links": True, "depth": "deep"})

    def inject(self, faults, chance, gap):
        room = threading.Semaphore(MOST_AT_ONCE)
        with ThreadPoolExecutor(MOST_AT_ONCE) as threads:
            started = []
            for fault in faults:
                room.acquire()
                started.append(threads.submit(fault, self, random.Random(chance.getrandbits(64))))
                started[-1].add_done_callback(lambda _: room.release())
                time.sleep(gap * chance.uniform(0.3, 1.7))
        return Counter(fault.__name__ for fault, each in zip(faults, started, strict=True) if each.result())

    def is_quiet(self):
        return self.sql(
            "SELECT NOT EXISTS (SELECT FROM crawlerd.job WHERE state = 'queued' AND kind IN ('sync', 'visit'))"
            " AND NOT EXISTS (SELECT FROM crawlerd.delivery JOIN crawlerd.target ON target.id = target"
            "                 WHERE in_force AND confirm_at IS NOT NULL)"
            " AND NOT EXISTS (SELECT FROM crawlerd.crawl_run WHERE state = 'running')"
        ) == [(True,)]

    def settle(self):
        """Waits until every index was polled after the last edit, and nothing is left to do."""
        [(since,)] = self.postgres.sql("SELECT now() + interval '1s'")
        polled = "SELECT count(*) FROM crawlerd.catalog_index WHERE polled_at > %s AND error IS NULL"
        for _ in range(2):  # a poll that was under way at the last edit may end after it
            if not within(
                90,
                lambda since=since: (
                    self.sql(polled, since) == [(len(self.sandbox.publishers),)] and self.is_quiet()
                ),
            ):
                jobs = self.sql("SELECT kind, key, state, holder, attempts, deaths FROM crawlerd.job")
                runs = self.sql("SELECT first_seed, tally FROM crawlerd.crawl_run WHERE state = 'running'")
                yield f"the work did not end: {jobs}, {runs}"
                return
            [(since,)] = self.postgres.sql("SELECT now()")

    def sweep_the_mistaken(self, most):
        """Healthy catalogs that were taken for poison get the try that the next sweep would give them."""
        blamed = "SELECT catalog_id FROM crawlerd.journal WHERE starts_with(error, 'crashes_worker')"
        self.mistaken = {name for (name,) in self.postgres.sql(blamed) if POISON not in name}
        if len(self.mistaken) > most:
            yield f"too many healthy catalogs were taken for poison: {self.mistaken}"
        for name in self.mistaken:
            print(f"  {name} was taken for poison")
            self.postgres.sql(
                "UPDATE crawlerd.job SET state = 'queued', attempts = 0, due_at = now() FROM crawlerd.catalog"
                " WHERE key = catalog.id::text AND job.state = 'parked' AND catalog_id = %s RETURNING key",
                [name],
            )
        if self.mistaken:
            yield from self.settle()

    def await_audits(self):
        """Waits until an audit that began after the last fault has found no damage in any delivery."""
        [(since,)] = self.postgres.sql("SELECT now() + interval '1s'")
        unconfirmed = (
            "SELECT delivery.id, audit.error FROM crawlerd.delivery JOIN crawlerd.target ON target.id = target"
            " LEFT JOIN crawlerd.audit ON (audit.id, audit.target) = (delivery.id, delivery.target)"
            " WHERE in_force AND delivery.acked_at IS NOT NULL"
            " AND (audit.acked_at = delivery.acked_at AND audited_at > %s AND audit.error IS NULL) IS NOT TRUE"
        )
        if not within(90, lambda: not self.postgres.sql(unconfirmed, [since]) and self.is_quiet()):
            yield f"no audit confirmed these: {self.postgres.sql(unconfirmed, [since])}"

    def visible_differences(self, name):
        """Leaves out what no audit can see: what stays if Discovery loses one of a hiding and its wipe."""
        content = self.publisher(name.partition("/")[0]).contents.get(name)
        with self.discovery.lock:
            storage = self.discovery.storage
            differences = storage.differences(name, content)
            is_found = name in storage.search() or name in storage.search(text=True)
        if differences and content is None and not is_found:
            print(f"  hidden rows of the retired {name} are left")
            return []
        is_only_text = all("text search" in each for each in differences)
        if differences and is_only_text and (self.discovery, name) in self.lost_hidings:
            print(f"  the text index keeps {name}, whose hiding was lost")
            return []
        return differences

    def check_catalogs(self):
        for name in self.signed:
            if POISON not in name and (differences := self.visible_differences(name)):
                yield f"Discovery differs on {name}: {differences[:3]}"
        for push in self.discovery.pushes():
            [catalog] = push["message"]["catalogs"]
            if {each["resourceAttributes"]["edition"] for each in catalog["resources"]} - self.signed[
                catalog["id"]
            ]:
                yield f"an unsigned edition of {catalog['id']} was pushed"
        parked = self.postgres.sql(
            "SELECT catalog_id FROM crawlerd.journal"
            " WHERE starts_with(error, 'crashes_worker') AND catalog_id <> ALL (%s)"
            " UNION SELECT catalog_id FROM crawlerd.catalog JOIN crawlerd.job ON key = id::text"
            " WHERE job.state <> 'queued'",
            [list(self.mistaken)],
        )
        for name in {name for (name,) in parked} ^ {name for name in self.signed if POISON in name}:
            errors = self.postgres.sql(
                "SELECT DISTINCT error FROM crawlerd.journal WHERE catalog_id = %s", [name]
            )
            yield f"{name} is healthy and parked, or poison and not parked; its errors: {errors}"

    def check_other_target(self):
        """The Discovery that was left behind must be caught up when it is configured again."""
        if not self.other_discovery.log:
            return
        self.swap_target()
        yield from self.settle()
        yield from self.await_audits()
        yield from (f"after swapping back: {problem}" for problem in self.check_catalogs())

    def check_crawls(self):
        for site in SITES:
            if (closest := min(gaps(self.web, site), default=DELAY)) < DELAY:
                yield f"two requests to {site} came {closest:.3f} s apart"
        requested = defaultdict(set)
        for request in self.web.log:
            requested[request.path.split("/")[1]].add((request.address, request.path))
        runs = self.postgres.sql(
            "SELECT split_part(first_seed, '/', 4), tally -> 'fetched' FROM crawlerd.crawl_run"
        )
        for name, fetched in runs:
            wanted = min(self.budgets[name], PAGES_PER_SITE * len(SITES))
            # A start that was not answered is made again, and such twins may differ in their last pages.
            most = wanted * sum(other == name for other, _ in runs)
            if fetched != wanted or not wanted <= len(requested[name]) <= most:
                failures = self.postgres.sql(
                    "SELECT report FROM crawlerd.result WHERE outcome = 'failed' AND split_part(url, '/', 4) = %s",
                    [name],
                )
                yield f"{name} fetched {fetched} and requested {len(requested[name])} pages, not {wanted}: {failures}"

    def check_bucket(self):
        """Run it when the nodes have stopped."""
        objects = {key.removeprefix("web/") for key in self.bucket.keys()}  # noqa: SIM118
        named = {
            name for (name,) in self.postgres.sql("SELECT name FROM crawlerd.blob WHERE name IS NOT NULL")
        }
        loose = {name for (name,) in self.postgres.sql("SELECT name FROM crawlerd.loose_object")}
        if not named:
            yield "no body reached the bucket"
        if lost := named - objects:
            yield f"the bucket lacks the objects of these blobs: {lost}"
        if leaked := objects - named - loose:
            yield f"no row names these objects, so nothing would delete them: {leaked}"
        if bodiless := self.postgres.sql(
            "SELECT url FROM crawlerd.capture WHERE NOT EXISTS (SELECT FROM crawlerd.blob WHERE hash = capture.blob)"
        ):
            yield f"these captures have no body: {bodiless}"

    def check_ready(self):
        for node in self.nodes:
            if not within(60, lambda node=node: node.get("/readyz").status == 200):
                yield f"a node is still not ready: {node.get('/readyz').data}"

    def check_shutdown(self):
        yield from ("a node did not exit with 0" for node in self.nodes if node.stop())
        yield from (line for node in self.ended for line in node.output if "raceback" in line)
        if leases := self.postgres.sql("SELECT kind, key FROM crawlerd.job WHERE token IS NOT NULL"):
            yield f"leases were left to expire: {leases}"
        if not within(5, lambda: not self.processes()):
            yield f"processes were left behind: {self.processes()}"

    def processes(self):
        """Every process that was started with one of this fleet's config files."""
        found = []
        for command_line in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                found += [int(command_line.parent.name)] * (bytes(self.folder) in command_line.read_bytes())
        return list(filter(is_alive, found))


def run_trial(seed, faults, command=CRAWLERD, gap=USUAL_GAP):
    """Returns how many of each fault happened, and what went wrong."""
    chance, stop = random.Random(seed), threading.Event()
    with Trial(3, command, **KEYS) as trial, ThreadPoolExecutor() as threads:
        chores = [
            threads.submit(each, random.Random(seed), stop)
            for each in (trial.keep_editing, trial.keep_crawling)
        ]
        began = time.monotonic()
        try:
            happened = trial.inject(faults, chance, gap)
        finally:
            stop.set()
        pushes = len(trial.discovery.pushes()) + len(trial.other_discovery.pushes())
        print(
            f"seed {seed}: {pushes} pushes and {len(trial.web.log)} requests to sites"
            f" in {time.monotonic() - began:.0f} s of faults",
            flush=True,
        )
        for chore in chores:
            chore.result()
        trial.discovery.script.clear()
        trial.other_discovery.script.clear()
        return happened, [
            *trial.settle(),
            *trial.sweep_the_mistaken(len(faults) // FAULTS_FOR_ONE_MISTAKE),
            *trial.await_audits(),
            *trial.check_catalogs(),
            *trial.check_crawls(),
            *trial.check_other_target(),
            *archive_checks.check_pruned(trial),
            *trial.check_ready(),
            *trial.check_shutdown(),
            *trial.check_bucket(),
            *archive_checks.check_kept(trial),
        ]


def draw(seed, count, gap=USUAL_GAP):
    """With a shorter gap, the slow faults are a smaller share, so that the nodes still get work done."""
    chance, kinds = random.Random(seed), list(mishaps.WEIGHTS)
    weights = dict(mishaps.WEIGHTS)
    for kind in mishaps.SLOW:
        weights[kind] *= min(1, gap / USUAL_GAP) ** 2
    faults = kinds + chance.choices(kinds, weights.values(), k=max(0, count - len(kinds)))
    chance.shuffle(faults)
    return faults


def main():
    given = arguments(__doc__, repeat=20, first_seed=1, faults=58, gap=USUAL_GAP, break_tokens=0)
    command = [sys.executable, "-c", WITHOUT_TOKEN_CHECKS] if given.break_tokens else CRAWLERD
    total, failed = Counter(), 0
    for seed in range(given.first_seed, given.first_seed + given.repeat):
        happened, problems = run_trial(seed, draw(seed, given.faults, given.gap), command, given.gap)
        total, failed = total + happened, failed + bool(problems)
        print(
            f"seed {seed}: {happened.total()} faults, {len(problems)} problems",
            *problems,
            sep="\n  ",
            flush=True,
        )
    print(
        f"{total.total()} faults in {given.repeat} seeds, of which {failed} failed: {dict(total.most_common())}"
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
