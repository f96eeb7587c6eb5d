"""Puts the catalog jobs together for one fetcher process."""

import logging
import math

from crawlerd.blobs import Blobs
from crawlerd.catalog.audit.job import AuditJob
from crawlerd.catalog.clients.download import Downloader
from crawlerd.catalog.clients.memory import reservations
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.kinds import AUDIT, LIST, POLL, RECHECK, SYNC
from crawlerd.catalog.poll.indexes import IndexStore
from crawlerd.catalog.poll.list_job import ListJob
from crawlerd.catalog.poll.poll_job import PollJob
from crawlerd.catalog.poll.recheck_job import RecheckJob
from crawlerd.catalog.push.breaker import Breaker
from crawlerd.catalog.push.discovery import Discovery
from crawlerd.catalog.push.targets import TargetGate
from crawlerd.catalog.push.throttle import Throttle
from crawlerd.catalog.sync.catalogs import CatalogStore
from crawlerd.catalog.sync.job import SyncJob
from crawlerd.catalog.sync.pack import Packer
from crawlerd.catalog.sync.resolve import Resolver
from crawlerd.catalog.sync.sender import Sender
from crawlerd.config.settings import Settings
from crawlerd.db.database import Database
from crawlerd.db.queue import Admission, Gate, JobKind
from crawlerd.db.scratch import ScratchDatabase
from crawlerd.metrics import Metrics

log = logging.getLogger(__name__)

_BATCH_SIZE = 32
_LONGEST_WAIT_OF_A_PASS = 60.0
"""The most seconds of Retry-After that `crawlerd sync` waits, in all. Then its pushes fail instead."""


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

    registry, downloader, reserve_memory = (
        Registry(settings, metrics),
        Downloader(settings, metrics),
        reservations(),
    )
    blobs, throttle = _blobs_of(database), Throttle(settings, database)
    target = TargetGate(
        settings.discovery_push_url, database, _LONGEST_WAIT_OF_A_PASS if one_pass else math.inf
    )
    breaker = None if one_pass else Breaker(announce)
    metrics.pushes_paused.set(False)
    discovery = discovery or Discovery(settings, metrics, throttle)
    packer = Packer(database, blobs, discovery.sender, settings)
    sync = SyncJob(
        settings,
        database,
        CatalogStore(database, settings),
        Resolver(downloader, registry, database, blobs, settings.max_decompressed_bytes),
        Sender(discovery, packer, target, breaker, settings.discovery_refresh_seconds),
        target,
        breaker,
        reserve_memory,
        metrics,
    )
    # A poll asks again about any key whose answer would be older than allowed by the time of the next poll.
    key_max_age = (
        math.inf if one_pass else max(0, settings.registry_cache_ttl - settings.index_interval_seconds)
    )
    poll = PollJob(settings, IndexStore(database), downloader, registry, reserve_memory, metrics, key_max_age)
    # The breaker comes last, because it spends a probe on each admission.
    gates = [target, throttle, *([breaker] if breaker else [])]
    kinds = [
        JobKind(LIST, ListJob(settings, database, registry)),
        JobKind(POLL, poll, batch_size=_BATCH_SIZE),
        JobKind(SYNC, sync, gates, _BATCH_SIZE),
        JobKind(RECHECK, RecheckJob(database), batch_size=_BATCH_SIZE),
    ]
    if settings.discovery_read_url and not one_pass:
        kinds.append(JobKind(AUDIT, AuditJob(settings, database, metrics), [target, _SpareThread()]))
    return kinds


def _blobs_of(database: Database) -> Blobs:
    """A dry run copies no blobs, so it also reads those of the real database."""
    if isinstance(database, ScratchDatabase) and database.original:
        return Blobs(database, database.original)
    return Blobs(database)


class _SpareThread(Gate):
    """An audit mostly waits, so it never takes a fetcher's last thread."""

    def admit(self, allowed: Admission) -> Admission:
        return allowed._replace(limit=1 if allowed.limit > 1 else 0)
