"""`crawlerd doctor`. No check leaves a change behind."""

import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import click

from crawlerd.blobs import BodyStore, BucketUnavailable
from crawlerd.catalog.admin import config_agreement
from crawlerd.catalog.admin import status as status_store
from crawlerd.catalog.audit.readback import NO_ROWS
from crawlerd.catalog.audit.search import SearchClient, SearchFailed
from crawlerd.catalog.clients.download import Downloader, Spool
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import read_index
from crawlerd.catalog.formats.verify import read_signature
from crawlerd.catalog.poll import triage
from crawlerd.catalog.push.discovery import signer_of
from crawlerd.cli import common
from crawlerd.config.load import load, risky_settings
from crawlerd.config.settings import Settings
from crawlerd.db import checkup, embedded, migrate
from crawlerd.db.binaries import find_binaries
from crawlerd.db.database import Database, Dsn
from crawlerd.db.sql import Queryable
from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.metrics import Metrics
from crawlerd.net.client import Client, Egress
from crawlerd.net.dates import http_date
from crawlerd.net.errors import NetError
from crawlerd.net.sockets import tls_context
from crawlerd.net.target import RequestTarget
from crawlerd.site.render.messages import NoBrowser
from crawlerd.site.render.setup import try_browser, what_is_missing
from crawlerd.text import without_credentials

_DATABASE_TIMEOUT = 10.0
_LONGEST_REQUEST_SECONDS = 10.0
_CLOCK_SKEW = 5.0
_MANY_TYPES = 400
_OPERATORS_FIXES = {
    "forbidden_address": "If the host is yours, add it to privateHosts.",
    "unknown_key": "Check the registry's URL; if that is right, the publisher must register the key.",
}


class CheckResult(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    message: str
    fix: str = ""


@click.command(epilog=common.example("crawlerd doctor --config crawlerd.yaml"))
@common.config_option
@common.json_option
def doctor(config: str | None, as_json: bool) -> None:
    """Check a configuration and the services that it names, changing nothing. Warnings alone exit 0."""
    settings, warnings = load(config, os.environ)
    results = []
    for found in _run_checks(settings, warnings):
        result = found._replace(message=without_credentials(found.message))
        results.append(result)
        if not as_json:
            common.say(f"{result.status.upper():8}{result.check}: {result.message}")
            if result.fix:
                common.say(f"        {result.fix}")
    passed = all(result.status != "failed" for result in results)
    if as_json:
        common.print_json({"ok": passed, "checks": [result._asdict() for result in results]})
    sys.exit(0 if passed else 1)


def _run_checks(settings: Settings, warnings: list[str]) -> Iterator[CheckResult]:
    jobs = (
        "catalog sync and web crawling"
        if settings.syncs_catalogs
        else "web crawling only, with no discoveryPushUrl"
    )
    yield CheckResult("config", "ok", f"{jobs}, on {settings.http_addr}")
    yield from (CheckResult("config", "warning", each) for each in (*warnings, *risky_settings(settings)))
    yield from _database(settings)
    if settings.web_body_store:
        yield _body_store(settings.web_body_store)
    yield from _browser(settings.web_browser)
    try:
        tls_context(settings.ca_file)
    except CrawlerdError as error:
        yield CheckResult("certificates", "failed", str(error), "Name a PEM file that crawlerd can read.")
        settings = replace(settings, ca_file="")
    if settings.syncs_catalogs:
        timeout = min(_LONGEST_REQUEST_SECONDS, settings.fetch_timeout_seconds)
        settings = replace(
            settings, fetch_timeout_seconds=timeout, registry_retry_max=1, registry_retry_wait_min=0
        )
        registry = Registry(settings, Metrics())
        yield from _registry(settings, registry)
        yield from _static_indexes(settings, registry)
        yield from _signing_key(settings, registry)
        yield from _discovery(settings)
        yield _search(settings)


def _database(settings: Settings) -> Iterator[CheckResult]:
    try:
        if not settings.db_dsn:
            where = f"embedded, in {embedded.default_folder()}, with the programs in {find_binaries()}"
            yield CheckResult("database", "ok", where)
            return
        both = Dsn(settings.db_dsn, settings.db_direct_dsn, settings.ca_file)
        direct = both.direct or both.main
        for key, dsn in (("dbDsn", both.main), ("dbDirectDsn", both.direct)):
            if dsn:
                yield from _server(settings, key, Dsn(dsn), is_direct=dsn == direct)
        checkup.require_own_sessions(Database(both, patience=_DATABASE_TIMEOUT))
    except ConfigError as error:
        yield CheckResult("database", "failed", str(error))
    except migrate.SchemaError as error:
        yield CheckResult("schema", "failed", str(error))
    except CrawlerdError as error:
        fix = "Check the host, port, name and password in dbDsn, and the server's pg_hba.conf."
        yield CheckResult("database", "failed", str(error), fix if settings.db_dsn else "")


def _body_store(location: str) -> CheckResult:
    store = BodyStore(location)
    try:
        store.require_extra()
        store.probe()
    except ConfigError as error:
        return CheckResult(
            "body store", "failed", str(error), "Install it on every node, or unset webBodyStore."
        )
    except BucketUnavailable as error:
        fix = (
            "Check webBodyStore and that crawlerd may write, read and delete there;"
            " for a bucket, also the provider's variables, such as AWS_REGION and AWS_ENDPOINT_URL."
        )
        return CheckResult("body store", "failed", str(error), fix)
    return CheckResult("body store", "ok", f"wrote, read and deleted one object in {location}")


def _browser(configured: str) -> Iterator[CheckResult]:
    """Checks the browser. Rendering is optional, so lacking one is a failure only if webBrowser is set."""
    if missing := "; ".join(what_is_missing(configured)):
        if configured:
            yield CheckResult("browser", "failed", missing)
        else:
            yield CheckResult(
                "browser", "ok", "none, so this node renders no pages", f"If it should: {missing}."
            )
        return
    try:
        launched = try_browser(configured)
    except NoBrowser as error:
        fix = "Check webBrowser; under systemd, add the drop-in that docs/rendering.md names."
        yield CheckResult("browser", "failed" if configured else "warning", str(error), fix)
        return
    yield CheckResult("browser", "ok", f"Chromium {launched.version} starts")
    if not (launched.has_sandbox and launched.has_own_network_namespace):
        lacks = "a network namespace of its own" if launched.has_sandbox else "its sandbox"
        yield CheckResult(
            "browser", "warning", f"it runs without {lacks}", "Allow unprivileged user namespaces."
        )


def _server(settings: Settings, key: str, dsn: Dsn, *, is_direct: bool) -> Iterator[CheckResult]:
    # With a direct DSN, Database sends no session settings, which a pooler would pass on to other clients.
    with Database(Dsn(dsn.main, dsn.main), size=1, patience=_DATABASE_TIMEOUT) as database:
        database.wait_until_ready(0)
        facts, pending = database.transact(lambda db: (checkup.facts(db), migrate.pending(db)))
        agreement = [] if pending else database.transact(lambda db: list(_agreement(db, settings)))
    yield CheckResult(
        "database",
        "ok",
        f"{key} reaches Postgres {facts.version} ({dsn}), max_connections {facts.max_connections}",
    )
    if facts.is_standby:
        yield CheckResult("database", "failed", "it is a read-only standby", f"Point {key} at the primary.")
    elif facts.is_read_only:
        fix = "Turn off default_transaction_read_only for the server, the database and the role."
        yield CheckResult("database", "failed", "it is read-only", fix)
    if not is_direct:
        return
    if pending and not facts.may_create:
        fix = "Have an administrator run: CREATE SCHEMA crawlerd AUTHORIZATION the_role"
        yield CheckResult("schema", "failed", "this role may not create crawlerd's tables", fix)
    else:
        left = f"{common.counted(len(pending), 'migration')} will be applied at the first start"
        yield CheckResult("schema", "ok", left if pending else "up to date")
    if facts.has_onix_tables and pending == migrate.shipped():
        fix = "Run `crawlerd import-onix` before the first sync, to keep its cursors."
        yield CheckResult("schema", "warning", "the Go crawler's tables are here", fix)
    yield _clock("the database", facts.clock)
    yield from agreement


def _agreement(db: Queryable, settings: Settings) -> Iterator[CheckResult]:
    """Compares the live workers' settings, and these settings, with the cluster's current target and scope."""
    if not config_agreement.in_force(db).target:
        return
    types = status_store.type_count(db)
    message = (
        f"the catalogs have {common.counted(types, '@type')}, and each is an index of Discovery's text search"
    )
    if types > _MANY_TYPES:
        yield CheckResult(
            "types", "warning", message, "A search node holds 1,000 shards by default; raise that limit."
        )
    else:
        yield CheckResult("types", "ok", message)
    conflicts = config_agreement.conflicts(db)
    for each in conflicts:
        message = (
            f"on {each.host}, it disagrees with the configuration in force: {'; '.join(each.differences)}"
        )
        fix = "Give every worker the same discoveryPushUrl, networks and staticIndexUrls, and restart it."
        yield CheckResult(f"node {each.node_id}", "failed", message, fix)
    if not conflicts:
        yield CheckResult("nodes", "ok", "no live worker disagrees with the target and the scope in force")
    if settings.syncs_catalogs and (found := config_agreement.differences(db, settings)):
        fix = "`crawlerd apply` puts it in force. With no live worker, `serve` and `sync` do so too."
        yield CheckResult("config", "warning", f"it is not the one in force: {'; '.join(found)}", fix)


def _clock(other: str, other_time: float) -> CheckResult:
    skew = time.time() - other_time
    if abs(skew) <= _CLOCK_SKEW:
        return CheckResult("clock", "ok", f"agrees with {other}")
    fix = "Turn on time synchronisation on both; signed requests allow 5 s."
    return CheckResult(
        "clock", "warning", f"{abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} {other}", fix
    )


def _registry(settings: Settings, registry: Registry) -> Iterator[CheckResult]:
    try:
        registry.key(settings.participant_id or "crawlerd", "doctor", retry=False)
    except Fault as fault:
        if fault.transient:
            fix = "Check plugins.registry.config.url, and proxyUrl if this network needs one."
            yield CheckResult("registry", "failed", f"{fault.message} {fault.detail}".strip(), fix)
            return
    yield CheckResult("registry", "ok", "it is reachable")
    if not settings.networks and not settings.static_index_urls:
        yield CheckResult(
            "networks", "warning", "there is nothing to crawl", "Set networks or staticIndexUrls."
        )
    for network in settings.networks:
        yield _network(registry, network)


def _network(registry: Registry, network: str) -> CheckResult:
    name = f"network {network}"
    try:
        listing, is_complete = registry.network(network)
    except Fault as fault:
        return CheckResult(
            name, "failed", fault.message, "Check its spelling in networks, and the registry's URL."
        )
    with_index = [subscriber for subscriber, urls in listing.items() if urls]
    found = f"{common.counted(len(listing), 'live subscriber')}, {len(with_index)} with an index"
    if not is_complete:
        return CheckResult(
            name, "warning", f"{found}, but the listing is not whole", "Tell the registry's operator."
        )
    if not with_index:
        return CheckResult(
            name, "warning", found, "Publishers must add meta.catalog_index_urls to their records."
        )
    return CheckResult(name, "ok", found)


def _static_indexes(settings: Settings, registry: Registry) -> Iterator[CheckResult]:
    downloader = Downloader(settings, Metrics())
    for url in settings.static_index_urls:
        try:
            with Spool() as spool:
                index = read_index(spool.read(downloader.fetch(url, spool)))
            entries, _ = triage.read_entries(index)
            if entries:
                key_id, _, _ = read_signature(entries[0].document)
                registry.key(index.node_id, key_id, retry=False)
            yield CheckResult(
                "static index", "ok", f"{url} lists {common.counted(len(index.entries), 'catalog')}"
            )
        except Fault as fault:
            fix = _OPERATORS_FIXES.get(fault.code, fault.fix)
            yield CheckResult("static index", "failed", f"{url}: {fault.message}", fix)


def _signing_key(settings: Settings, registry: Registry) -> Iterator[CheckResult]:
    fix = "Register the public half of signingKey under participantId and signingKeyId."
    try:
        signer = signer_of(settings)
        if signer is None:
            yield CheckResult("signing key", "ok", "none is set, so pushes are unsigned")
            return
        registered = registry.key(settings.participant_id, settings.signing_key_id, retry=False)
        if registered.raw == signer.public_key:
            yield CheckResult("signing key", "ok", "the registry has its public half")
        else:
            yield CheckResult("signing key", "failed", "the registry has another key under this id", fix)
    except Fault as fault:
        yield CheckResult("signing key", "failed", fault.message, "" if fault.transient else fix)
    except CrawlerdError as error:
        yield CheckResult(
            "signing key", "failed", str(error), "Check the file or credential that holds signingKey."
        )


def _discovery(settings: Settings) -> Iterator[CheckResult]:
    """Checks Discovery with a GET, so that nothing is pushed. Any reply shows that the service is there."""
    fix = "Check discoveryPushUrl and that Discovery is running; behind a proxy, also noProxy."
    deadline = time.monotonic() + settings.fetch_timeout_seconds
    try:
        with Client(egress=Egress.of(settings)).open(
            "GET", RequestTarget.parse(settings.discovery_push_url), deadline
        ) as reply:
            status, date = reply.status, http_date(reply.headers.get("Date"))
    except NetError as error:
        yield CheckResult("Discovery", "failed", str(error), fix)
        return
    if status in (502, 503, 504):
        yield CheckResult("Discovery", "failed", f"it answers HTTP {status}", fix)
    else:
        yield CheckResult("Discovery", "ok", "it is reachable; only a push can show that the path is right")
    if date:
        yield _clock("Discovery", date.timestamp())


def _search(settings: Settings) -> CheckResult:
    if not settings.discovery_read_url:
        return CheckResult(
            "audit", "ok", "no discoveryReadUrl is set, so nothing checks what Discovery stores"
        )
    try:
        SearchClient(settings, Metrics()).ask([NO_ROWS])
    except SearchFailed as error:
        return CheckResult(
            "audit", "failed", str(error), "Check discoveryReadUrl. A 401 asks for a signingKey."
        )
    if settings.fetch_threads == 1:
        return CheckResult(
            "audit", "warning", "the daemon has no thread to spare for it", "Raise fetchThreads."
        )
    return CheckResult("audit", "ok", "Discovery's search answers")
