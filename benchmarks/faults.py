"""Three nodes sync catalogs and crawl sites under injected faults; the servers' records are then checked."""

import json
import random
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

from benchmarks import archive_checks, fault_checks, fault_kinds
from benchmarks.dropped_pushes import DroppedPushes
from benchmarks.fault_checks import PAGES_PER_SITE, SITE_DELAY
from benchmarks.fault_kinds import LEASE_SECONDS
from benchmarks.fleet import SITES, Fleet
from benchmarks.harness import CRAWLERD, arguments
from crawlerd.sandbox.publisher import CONTEXT, catalog, resource
from crawlerd.sandbox.server import Reply
from tests import unusable_database
from tests.bucket import Bucket

USUAL_GAP = 0.7
"""The mean time between two faults, in seconds."""
MAX_FAULTS_AT_ONCE = 24
MAX_RUNS_AT_ONCE = 3
DEPENDENTS = 4
ATTRIBUTES = {"@context": CONTEXT, "@type": "RetailOffer"}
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
    "webPerHostDelay": f"{SITE_DELAY}s",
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


def master():
    return catalog("brand.example/master", [resource("branded", edition=1)])


class FaultyFleet(Fleet):
    """A fleet with steady edits and crawls, whose registry, Discovery and bucket can be made to fail."""

    def __enter__(self):
        self.on_push, self.down_until, self.budgets = {}, defaultdict(float), {}
        self.dropped_pushes = DroppedPushes()
        self.rate_limited_until = 0.0
        self.bucket = self.enter_context(Bucket())
        self.bucket.intercept = self._at_bucket
        self._keys["webBodyStore"] = self.bucket.location
        super().__enter__()
        self.tables = unusable_database.tables(self.postgres.dsn)
        unusable_database.install_disk(self.postgres.dsn)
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
        if now < self.rate_limited_until and now - self._admitted[0] < 1:
            return Reply(429, headers={"Retry-After": "1"})
        self._admitted.append(now)
        return None

    def _page(self, request):
        """Serves /RUN/N, which links to page N + 1 of every site."""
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

    def keep_busy(self, chance, stop):
        """One seller edits faster than audits come, one sells out of a catalog in ten parts, and shops use a master."""
        self.publish("brand.example/master", 0, content=master(), catalogType="MASTER")
        while not stop.wait(0.4):
            self.publish("busy.example/menu", 5)
            if chance.random() < 0.2:
                self.publish("busy.example/large", chance.randrange(130, 140))
            number = chance.randrange(DEPENDENTS)
            terms = {"price": chance.randrange(100)} | ({"note": "new"} if chance.random() < 0.8 else {})
            offer = {"id": f"deal{number}", "resourceIds": ["branded"], "offerAttributes": ATTRIBUTES | terms}
            self.publish(name := f"brand.example/dependent{number}", 0, content=catalog(name, [], [offer]))

    def keep_crawling(self, chance, stop):
        while not stop.wait(1.5):
            # The sites' pace limits the work, so a long seed would otherwise end with a backlog of runs.
            running = self.sql("SELECT count(*) FROM crawlerd.crawl_run WHERE state = 'running'")
            if not running or running[0][0] >= MAX_RUNS_AT_ONCE:
                continue
            name, budget = f"run{len(self.budgets)}", chance.choice([5, 13, 100])
            self.budgets[name] = budget
            wanted = {
                "seeds": [f"http://{site}:{self.web.port}/{name}/0" for site in SITES],
                "max_pages": budget,
            }
            self.call("POST", "/v1/runs", wanted | {"follow_links": True, "depth": "deep"})

    def inject(self, faults, chance, gap):
        free_slots = threading.Semaphore(MAX_FAULTS_AT_ONCE)
        with ThreadPoolExecutor(MAX_FAULTS_AT_ONCE) as threads:
            started = []
            for fault in faults:
                free_slots.acquire()
                started.append(threads.submit(fault, self, random.Random(chance.getrandbits(64))))
                started[-1].add_done_callback(lambda _: free_slots.release())
                time.sleep(gap * chance.uniform(0.3, 1.7))
        return Counter(fault.__name__ for fault, each in zip(faults, started, strict=True) if each.result())


def run_seed(seed, faults, command=CRAWLERD, gap=USUAL_GAP):
    """Returns how many of each fault happened, and what went wrong."""
    chance, stop = random.Random(seed), threading.Event()
    with FaultyFleet(3, command, **KEYS) as fleet, ThreadPoolExecutor() as threads:
        workloads = [
            threads.submit(each, random.Random(seed), stop)
            for each in (fleet.keep_editing, fleet.keep_busy, fleet.keep_crawling)
        ]
        began = time.monotonic()
        try:
            happened = fleet.inject(faults, chance, gap)
        finally:
            stop.set()
        pushes = len(fleet.discovery.pushes()) + len(fleet.other_discovery.pushes())
        print(
            f"seed {seed}: {pushes} pushes and {len(fleet.web.log)} requests to sites"
            f" in {time.monotonic() - began:.0f} s of faults",
            flush=True,
        )
        for workload in workloads:
            workload.result()
        fleet.discovery.script.clear()
        fleet.other_discovery.script.clear()
        return happened, [
            *fault_checks.settle(fleet),
            *fault_checks.check_sweep(fleet),
            *fault_checks.await_audits(fleet),
            *fault_checks.check_catalogs(fleet),
            *fault_checks.check_crawls(fleet),
            *fault_checks.check_other_target(fleet),
            *archive_checks.check_pruned(fleet),
            *fault_checks.check_ready(fleet),
            *fault_checks.check_shutdown(fleet),
            *fault_checks.check_bucket(fleet),
            *archive_checks.check_kept(fleet),
        ]


def draw(seed, count, gap=USUAL_GAP):
    """Chooses a seed's faults. A shorter gap makes slow faults rarer, so that the nodes still get work done."""
    chance, kinds = random.Random(seed), list(fault_kinds.WEIGHTS)
    weights = dict(fault_kinds.WEIGHTS)
    for kind in fault_kinds.SLOW:
        weights[kind] *= min(1, gap / USUAL_GAP) ** 2
    faults = kinds + chance.choices(kinds, weights.values(), k=max(0, count - len(kinds)))
    chance.shuffle(faults)
    return faults


def main():
    given = arguments(__doc__, repeat=20, first_seed=1, faults=58, gap=USUAL_GAP, break_tokens=0)
    command = [sys.executable, "-c", WITHOUT_TOKEN_CHECKS] if given.break_tokens else CRAWLERD
    total, failed = Counter(), 0
    for seed in range(given.first_seed, given.first_seed + given.repeat):
        happened, problems = run_seed(seed, draw(seed, given.faults, given.gap), command, given.gap)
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
