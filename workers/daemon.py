"""`crawlerd serve`: one node's fetchers, leader candidate and web server under a supervisor."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module

from crawlerd import __version__, blobs, process
from crawlerd.catalog import chores as catalog_chores
from crawlerd.catalog import jobs as catalog_jobs
from crawlerd.catalog.admin import config_agreement
from crawlerd.catalog.poll import triggers
from crawlerd.config.load import risky_settings
from crawlerd.config.settings import Settings
from crawlerd.db import embedded, leadership
from crawlerd.db.database import Database, DatabaseUnavailable
from crawlerd.db.leadership import Member
from crawlerd.db.queue import JobKind
from crawlerd.errors import CrawlerdError
from crawlerd.logs import fields
from crawlerd.metrics import Metrics
from crawlerd.shared_counts import SharedCounts
from crawlerd.site.durable import job as site_job
from crawlerd.site.durable import schedules

from .leader import Leader
from .pool import Pool
from .supervisor import Child, Heartbeat, Supervisor

log = logging.getLogger(__name__)

_LEAVING_PATIENCE = 2.0
_CHECK_POSTGRES_SECONDS = 2.0


def listen(settings: Settings) -> socket.socket:
    host, port = settings.listen
    try:
        if not host and socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=1024)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise CrawlerdError(
            f"cannot listen on {settings.http_addr}: {why}. Set HTTP_ADDR or http.port."
        ) from None


def serve(settings: Settings, database: Database, listener: socket.socket) -> None:
    """Returns after SIGTERM or SIGINT, once every child has ended."""
    systemd = os.environ.pop("NOTIFY_SOCKET", None)  # Only the supervisor may notify systemd.
    for warning in risky_settings(settings):
        log.warning("%s", warning)
    blobs.BodyStore(settings.web_body_store).require_extra()
    process.find_temporary_folder()
    works = "worker" in settings.roles
    # Loaded by name because workers and web are separate packages to the type checker.
    web = import_module("crawlerd.web.server")

    pool = Pool(settings, database.dsn, partial(_job_kinds, settings))
    counts = SharedCounts(["supervisor", "web", "leader", *(child.slot for child in pool.children())])
    pool = replace(pool, counts=counts)

    with ExitStack() as stack:
        children = [Child("web", "web", partial(web.serve, settings, database.dsn, listener, counts))]
        if works:
            member = stack.enter_context(_membership(pool, database))
            children += [Child("leader", "leader", partial(_lead, pool, member, counts)), *pool.children()]
        counts.count_as("supervisor")
        restarts = Metrics().restarts
        for child in children:
            restarts.labels(child.role, "died")  # so that the first death shows as an increase
        with Supervisor(
            children,
            settings.shutdown_grace_seconds,
            pool.heartbeat_timeout,
            lambda *labels: restarts.labels(*labels).inc(),
        ) as supervisor:
            while not supervisor.all_started and not supervisor.stop_requests:
                supervisor.check_children(0.02)
            port = listener.getsockname()[1]
            about = fields(
                version=__version__, node=pool.node_id, port=port, fetchers=pool.size if works else 0
            )
            log.info("ready", extra=about)
            process.notify_systemd(systemd, "READY=1")
            cluster, check_at = None if settings.db_dsn else embedded.Cluster(embedded.default_folder()), 0.0
            while not supervisor.stop_requests:
                process.notify_systemd(systemd, "WATCHDOG=1")
                supervisor.check_children(0.25)
                if cluster and time.monotonic() >= check_at:
                    check_at = time.monotonic() + _CHECK_POSTGRES_SECONDS
                    cluster.restart_if_down()
            log.info("stopping")
            process.notify_systemd(systemd, "STOPPING=1")
            listener.close()


@contextmanager
def _membership(pool: Pool, database: Database) -> Iterator[Member]:
    """Lists this node for as long as its supervisor runs, so that a child's restart changes nothing."""
    with database.direct() as session:
        member = session.transact(
            lambda db: config_agreement.join(db, pool.settings, pool.node_id, pool.size)
        )
    try:
        yield member
    finally:
        with (
            suppress(DatabaseUnavailable),
            Database(pool.dsn, patience=_LEAVING_PATIENCE).direct() as session,
        ):
            leadership.leave(session, member.id)


def _job_kinds(settings: Settings, database: Database, counts: Metrics) -> list[JobKind]:
    catalog = (
        catalog_jobs.job_kinds(settings, database, counts, one_pass=False) if settings.syncs_catalogs else []
    )
    catalog = [replace(each, trigger_of=partial(triggers.open_run, database)) for each in catalog]
    return [*catalog, *site_job.job_kinds(settings, database, counts), *blobs.job_kinds(database)]


def _lead(pool: Pool, member: Member, counts: SharedCounts, heartbeat: Heartbeat) -> None:
    settings, stop = pool.settings, threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=stop.set).start())
    counts.count_as("leader")
    # Any worker can lead the web duty, so that duty collects the blobs of both jobs.
    duties = {"web": [*site_job.chores(settings), schedules.CHORE, *blobs.chores(settings)]}
    checks = []
    if settings.syncs_catalogs:
        checks.append(config_agreement.ConflictLog(settings).check)
        duties["catalog"] = catalog_chores.chores(settings)
    database = Database(pool.dsn, patience=pool.patience)
    Leader(database, duties, member, checks, Metrics()).run(stop, heartbeat)
