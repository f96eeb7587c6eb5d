"""What the fault harness checks once the faults have ended. Each check yields the problems that it finds."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from benchmarks.fault_kinds import POISON, within
from benchmarks.fleet import SITES
from tests.support import gaps, is_alive

SITE_DELAY = 0.1
PAGES_PER_SITE = 5
BLAMED_FOR_CRASHES = "SELECT catalog_id FROM crawlerd.journal WHERE starts_with(error, 'crashes_worker')"
PARKED = """
SELECT catalog_id FROM crawlerd.catalog JOIN crawlerd.job ON key = id::text WHERE job.state <> 'queued'
UNION SELECT catalog_id FROM crawlerd.catalog JOIN crawlerd.job ON (kind, key) = ('recheck', id::text)"""


def is_idle(fleet):
    return fleet.sql(
        "SELECT NOT EXISTS (SELECT FROM crawlerd.job WHERE state = 'queued' AND kind IN ('sync', 'visit'))"
        " AND NOT EXISTS (SELECT FROM crawlerd.delivery JOIN crawlerd.target ON target.id = target"
        "                 WHERE in_force AND confirm_at IS NOT NULL)"
        " AND NOT EXISTS (SELECT FROM crawlerd.crawl_run WHERE state = 'running')"
    ) == [(True,)]


def settle(fleet):
    """Waits until every index was polled after the last edit, and nothing is left to do."""
    [(since,)] = fleet.postgres.sql("SELECT now() + interval '1s'")
    polled = "SELECT count(*) FROM crawlerd.catalog_index WHERE polled_at > %s AND error IS NULL"
    for _ in range(2):  # A poll that began before the last edit may end after it, so wait for two.
        if not within(
            90,
            lambda since=since: (
                fleet.sql(polled, since) == [(len(fleet.sandbox.publishers),)] and is_idle(fleet)
            ),
        ):
            jobs = fleet.sql("SELECT kind, key, state, holder, attempts, deaths FROM crawlerd.job")
            runs = fleet.sql("SELECT first_seed, tally FROM crawlerd.crawl_run WHERE state = 'running'")
            yield f"the work did not end: {jobs}, {runs}"
            return
        [(since,)] = fleet.postgres.sql("SELECT now()")


def _names(fleet, statement):
    return {name for (name,) in fleet.postgres.sql(statement)}


def check_parked(fleet):
    """Every poison catalog is parked. No other is, and no other was ever blamed for crashes."""
    poison = {name for name in fleet.signed if POISON in name}
    for name in (_names(fleet, PARKED) ^ poison) | (_names(fleet, BLAMED_FOR_CRASHES) - poison):
        errors = fleet.postgres.sql(
            "SELECT DISTINCT error FROM crawlerd.journal WHERE catalog_id = %s", [name]
        )
        yield f"{name} is healthy and parked, or poison and not parked; its errors: {errors}"


def check_sweep(fleet):
    """The leader's sweep must retry every parked job."""
    # The sweep would revive a healthy catalog that was parked, and so hide that fault.
    yield from check_parked(fleet)
    [(since,)] = fleet.postgres.sql("SELECT now()")
    # Forgetting the last sweep makes the next one due now, instead of in 15 minutes.
    fleet.postgres.sql("DELETE FROM crawlerd.chore WHERE name = 'catalog.sweep'")
    unswept = "SELECT kind, key FROM crawlerd.job WHERE state = 'parked' AND parked_at < %s"
    if not within(30, lambda: not fleet.postgres.sql(unswept, [since])):
        yield f"the sweep did not retry these jobs: {fleet.postgres.sql(unswept, [since])}"
    yield from settle(fleet)


def await_audits(fleet):
    """Waits until an audit that began after the last fault has found no damage in any delivery."""
    [(since,)] = fleet.postgres.sql("SELECT now() + interval '1s'")
    unconfirmed = (
        "SELECT delivery.id, audit.error FROM crawlerd.delivery JOIN crawlerd.target ON target.id = target"
        " LEFT JOIN crawlerd.audit ON (audit.id, audit.target) = (delivery.id, delivery.target)"
        " WHERE in_force AND delivery.acked_at IS NOT NULL"
        " AND (audited_at > delivery.acked_at AND audited_at > %s AND audit.error IS NULL) IS NOT TRUE"
    )
    if not within(90, lambda: not fleet.postgres.sql(unconfirmed, [since]) and is_idle(fleet)):
        yield f"no audit confirmed these deliveries: {fleet.postgres.sql(unconfirmed, [since])}"


def check_catalogs(fleet):
    for name in fleet.signed:
        content = fleet.publisher(name.partition("/")[0]).contents.get(name)
        if name.endswith("/master"):  # Its rows also hold the offers of its dependents.
            every = fleet.publisher(name.partition("/")[0]).contents.values()
            content = content | {"offers": [offer for each in every for offer in each["offers"]]}
        with fleet.discovery.lock:
            differences = fleet.dropped_pushes.unexcused_differences(fleet.discovery.storage, name, content)
        if differences and POISON not in name:
            yield f"Discovery differs on {name}: {differences[:3]}"
    for push in fleet.discovery.pushes():
        [catalog] = push["message"]["catalogs"]
        editions = {each["resourceAttributes"]["edition"] for each in catalog["resources"]}
        if editions - fleet.signed[catalog["id"]]:
            yield f"an unsigned edition of {catalog['id']} was pushed"
    yield from check_parked(fleet)


def check_other_target(fleet):
    """The Discovery that the nodes moved away from must be brought up to date when they move back."""
    if not fleet.other_discovery.log:
        return
    fleet.swap_target()
    yield from settle(fleet)
    yield from await_audits(fleet)
    yield from (f"after swapping back: {problem}" for problem in check_catalogs(fleet))


def check_crawls(fleet):
    for site in SITES:
        if (closest := min(gaps(fleet.web, site), default=SITE_DELAY)) < SITE_DELAY:
            yield f"two requests to {site} came {closest:.3f} s apart"
    requested = defaultdict(set)
    for request in fleet.web.log:
        requested[request.path.split("/")[1]].add((request.address, request.path))
    runs = fleet.postgres.sql(
        "SELECT split_part(first_seed, '/', 4), tally -> 'fetched' FROM crawlerd.crawl_run"
    )
    for name, fetched in runs:
        wanted = min(fleet.budgets[name], PAGES_PER_SITE * len(SITES))
        # An unanswered request to start a run is repeated, and the two runs may fetch different pages.
        most = wanted * sum(other == name for other, _ in runs)
        if fetched != wanted or not wanted <= len(requested[name]) <= most:
            failures = fleet.postgres.sql(
                "SELECT report FROM crawlerd.result WHERE outcome = 'failed' AND split_part(url, '/', 4) = %s",
                [name],
            )
            yield f"{name} fetched {fetched} and requested {len(requested[name])} pages, not {wanted}: {failures}"


def check_bucket(fleet):
    """The bucket holds exactly the objects that the rows name. The nodes must have stopped."""
    objects = {key.removeprefix("web/") for key in fleet.bucket.keys()}  # noqa: SIM118
    named = {name for (name,) in fleet.postgres.sql("SELECT name FROM crawlerd.blob WHERE name IS NOT NULL")}
    loose = {name for (name,) in fleet.postgres.sql("SELECT name FROM crawlerd.loose_object")}
    if not named:
        yield "no body reached the bucket"
    if lost := named - objects:
        yield f"the bucket lacks the objects of these blobs: {lost}"
    if leaked := objects - named - loose:
        yield f"no row names these objects, so nothing would delete them: {leaked}"
    if without_body := fleet.postgres.sql(
        "SELECT url FROM crawlerd.capture WHERE NOT EXISTS (SELECT FROM crawlerd.blob WHERE hash = capture.blob)"
    ):
        yield f"these captures have no body: {without_body}"


def check_ready(fleet):
    for node in fleet.nodes:
        if not within(60, lambda node=node: node.get("/readyz").status == 200):
            yield f"a node is still not ready: {node.get('/readyz').data}"


def check_shutdown(fleet):
    yield from ("a node did not exit with 0" for node in fleet.nodes if node.stop())
    yield from (line for node in fleet.ended for line in node.output if "raceback" in line)
    if leases := fleet.postgres.sql("SELECT kind, key FROM crawlerd.job WHERE token IS NOT NULL"):
        yield f"leases were left to expire: {leases}"
    if not within(5, lambda: not processes(fleet)):
        yield f"processes were left behind: {processes(fleet)}"


def processes(fleet):
    """Every process that was started with one of this fleet's config files."""
    found = []
    for command_line in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [int(command_line.parent.name)] * (bytes(fleet.folder) in command_line.read_bytes())
    return list(filter(is_alive, found))
