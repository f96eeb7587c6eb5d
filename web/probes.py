"""The routes /healthz, /readyz, /version and /metrics. They never need the API key."""

import threading
import time
from collections.abc import Iterator
from typing import Any

from falcon import App, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from crawlerd import __version__, readiness
from crawlerd.blobs.expiry import DELETE
from crawlerd.catalog.admin import config_agreement, status
from crawlerd.catalog.audit import audits
from crawlerd.catalog.kinds import KINDS, SYNC
from crawlerd.catalog.push.delivery import STATES
from crawlerd.db import checkup, queue
from crawlerd.db.database import Database, DatabaseUnavailable, Session
from crawlerd.site.durable import LINKS, NOTIFY, VISIT, runs, schedules

from .context import Context
from .replies import Refusal, send_json, send_text

_DATABASE_TIMEOUT = 2.0
_JOB_KINDS = (*KINDS, VISIT, LINKS, NOTIFY, DELETE)


def _gauge(name: str, about: str, values: dict[str, float] | float, label: str = "") -> Metric:
    family = GaugeMetricFamily(f"crawler_{name}", about, labels=[label] if label else [])
    for key, value in values.items() if isinstance(values, dict) else [("", values)]:
        family.add_metric([key] if label else [], value)
    return family


def _cluster_gauges(db: Session) -> Iterator[Metric]:
    """Every node reports the same values here, so a Prometheus query must take their max, not their sum."""
    census = {row.kind: row for row in queue.census(db)}
    for name, column, about in (
        ("queue_depth", "queued", "Jobs that wait or run, in the whole cluster."),
        ("queue_running", "running", "Jobs under a lease, in the whole cluster."),
        ("queue_oldest_age_seconds", "oldest_age", "How long the oldest due job has waited."),
    ):
        yield _gauge(name, about, {kind: getattr(census.get(kind), column, 0) for kind in _JOB_KINDS}, "kind")
    refused, failing = status.refused_entries(db), status.failure_counts(db)
    parked = refused.parked + getattr(census.get(SYNC), "parked", 0)
    abandoned = refused.abandoned + getattr(census.get(SYNC), "abandoned", 0)
    yield _gauge("catalogs_parked", "Parked catalogs.", parked)
    yield _gauge("catalogs_abandoned", "Abandoned catalogs.", abandoned)
    yield _gauge("entries_refused", "Catalogs whose listed entry is refused.", refused.total)
    yield _gauge("failing", "What `crawlerd status --failing` lists.", dict(failing), "kind")
    yield _gauge(
        "catalogs", "Catalogs by state.", dict[str, float].fromkeys(STATES, 0.0) | status.states(db), "state"
    )
    yield _gauge(
        "takedowns_waiting", "Takedowns that wait for `crawlerd approve`.", status.takedowns_waiting(db)
    )
    scheduled = schedules.scheduled(db)
    ages, intervals = (
        {each.name: getattr(each, name) for each in scheduled} for name in ("age", "every_seconds")
    )
    yield _gauge(
        "dataset_success_age_seconds", "Since a scheduled dataset's last whole run.", ages, "dataset"
    )
    yield _gauge(
        "dataset_interval_seconds", "How often a scheduled dataset is crawled.", intervals, "dataset"
    )
    yield _gauge("frontier_depth", "URLs that each running crawl has yet to finish.", runs.depths(db), "run")
    yield _gauge(
        "nodes_disagreeing",
        "Live workers whose Discovery URL or scope differs from the one in use.",
        len(config_agreement.conflicts(db)),
    )
    indexes = status.indexes(db)
    yield _gauge("indexes", "Indexes that are polled.", indexes.total)
    yield _gauge("indexes_failing", "Indexes whose last poll found a fault.", failing["index"])
    yield _gauge(
        "index_oldest_success_age_seconds",
        "Time since the least recent successful poll.",
        indexes.oldest_success_age,
    )
    yield _gauge(
        "index_oldest_poll_age_seconds", "Time since the least recent poll.", indexes.oldest_poll_age
    )
    yield from _audit_gauges(audits.overview(db))


def _audit_gauges(audit: audits.Overview) -> Iterator[Metric]:
    results: dict[str, float] = {**audit.results, "unaudited": audit.unaudited}
    yield _gauge("audit_results", "Deliveries by what their last audit found.", results, "result")
    if not audit.is_on:
        return
    yield _gauge(
        "audit_oldest_age_seconds", "The longest that a delivery has gone without an audit.", audit.oldest_age
    )
    yield _gauge("audit_search_failing", "1 if the audit's last search failed.", audit.error is not None)


class _ClusterCollector(Collector):
    """Reads the cluster's gauges from the database, at most once a second, since anyone may call /metrics."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._queried_at = float("-inf")
        self._families: list[Metric] = []

    def collect(self) -> list[Metric]:
        with self._lock:
            if time.monotonic() - self._queried_at > 1:
                try:
                    self._families = self._context.database.transact(lambda db: list(_cluster_gauges(db)))
                except DatabaseUnavailable:
                    self._families = []
                self._queried_at = time.monotonic()
            interval = self._context.settings.index_interval_seconds
            return [
                *self._families,
                _gauge("database_up", "1 if this node reaches the database.", bool(self._families)),
                _gauge("index_interval_seconds", "The configured period of polls.", interval),
            ]


class _Probes:
    def __init__(self, context: Context) -> None:
        self._context = context
        # /readyz has its own connection, so that slow requests cannot make the node look unready.
        self._database = Database(context.database.dsn, size=1, patience=_DATABASE_TIMEOUT)
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(context.counts)
        self._registry.register(_ClusterCollector(context))

    def on_get_health(self, req: Request, resp: Response) -> None:
        send_text(resp, "ok")

    def on_get_ready(self, req: Request, resp: Response) -> None:
        if reasons := readiness.current():
            raise Refusal(503, reasons[0].value)
        try:
            checkup.require_writable(self._database)
        except DatabaseUnavailable:
            raise Refusal(503, "database unavailable") from None
        send_text(resp, "ok")

    def on_get_version(self, req: Request, resp: Response) -> None:
        send_json(resp, {"version": __version__})

    def on_get_metrics(self, req: Request, resp: Response) -> None:
        resp.content_type, resp.data = CONTENT_TYPE_PLAIN_0_0_4, generate_latest(self._registry)

    on_head_health, on_head_ready = on_get_health, on_get_ready


def add_routes(app: App[Any, Any], context: Context) -> None:
    probes = _Probes(context)
    for path, suffix in (
        ("/healthz", "health"),
        ("/readyz", "ready"),
        ("/version", "version"),
        ("/metrics", "metrics"),
    ):
        app.add_route(path, probes, suffix=suffix)
