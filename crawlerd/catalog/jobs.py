"""Puts the catalog jobs together for one fetcher process."""

import logging

from crawlerd.blobs import Blobs
from crawlerd.catalog.admin.config_gate import TargetGate
from crawlerd.catalog.audit.job import AuditJob
from crawlerd.catalog.clients.download import Downloader
from crawlerd.catalog.clients.memory import MemoryBudget
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.kinds import AUDIT, LIST, POLL, SYNC
from crawlerd.catalog.poll.indexes import IndexStore
from crawlerd.catalog.poll.list_job import ListJob
from crawlerd.catalog.poll.poll_job import PollJob
from crawlerd.catalog.push.breaker import Breaker
from crawlerd.catalog.push.discovery import Discovery
from crawlerd.catalog.push.throttle import throttle_for
from crawlerd.catalog.sync.catalogs import CatalogStore
from crawlerd.catalog.sync.job import SyncJob
from crawlerd.catalog.sync.pack import Packer
from crawlerd.catalog.sync.resolve import Resolver
from crawlerd.catalog.sync.sender import Sender
from crawlerd.config.settings import Settings
from crawlerd.db.database import Database
from crawlerd.db.queue import Admission, JobKind
from crawlerd.db.scratch import ScratchDatabase
from crawlerd.metrics import Metrics

log = logging.getLogger(__name__)


def job_kinds(
    settings: Settings,
    database: Database,
    metrics: Metrics,
    *,
    one_pass: bool,
    discovery: Discovery | None = None,
) -> list[JobKind]:
    """Builds the jobs. With `one_pass` each catalog is tried once, so an outage of Discovery pauses nothing."""

    def announce(down: bool) -> None:
        metrics.pushes_paused.set(down)
        log.warning("Discovery is down; pushes wait behind probes" if down else "Discovery is back")

    registry, downloader, budget = Registry(settings, metrics), Downloader(settings, metrics), MemoryBudget()
    blobs = _blobs_of(database)
    breaker = None if one_pass else Breaker(announce)
    metrics.pushes_paused.set(False)
    discovery = discovery or Discovery(settings, metrics, throttle_for(settings, database))
    sync = SyncJob(
        settings,
        database,
        CatalogStore(database, 2 * settings.fetch_timeout_seconds, settings.max_takedown_percent),
        Resolver(downloader, registry, database, blobs, settings.max_decompressed_bytes),
        Sender(
            discovery, Packer(database, blobs, discovery.sender, settings.cross_catalog_offer_nodes), breaker
        ),
        budget,
        metrics,
        breaker,
    )
    # A poll asks again about any key whose answer would be older than allowed by the time of the next poll.
    key_max_age = float("inf") if one_pass else settings.registry_cache_ttl - settings.index_interval_seconds
    poll = PollJob(settings, IndexStore(database), downloader, registry, budget, metrics, key_max_age)
    throttle = discovery.throttle
    gate = TargetGate(settings, database, breaker.guard(throttle.admit) if breaker else throttle.admit)
    kinds = [
        JobKind(LIST, ListJob(settings, database, registry)),
        JobKind(POLL, poll),
        JobKind(SYNC, throttle.watch(sync), gate.admit),
    ]
    if settings.discovery_read_url and not one_pass:
        audit_gate = TargetGate(settings, database, _spare_thread)
        kinds.append(JobKind(AUDIT, AuditJob(settings, database, metrics), audit_gate.admit))
    return kinds


def _blobs_of(database: Database) -> Blobs:
    """A dry run copies no blobs, so it also reads those of the real database."""
    if isinstance(database, ScratchDatabase) and database.original:
        return Blobs(database, database.original)
    return Blobs(database)


def _spare_thread(free: int) -> Admission:
    """An audit mostly waits, so it never takes a fetcher's last thread."""
    return Admission(1 if free > 1 else 0)
