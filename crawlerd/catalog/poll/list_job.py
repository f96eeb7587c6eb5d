"""The list job: ask the registry which publishers a network has, and which indexes they list."""

import logging

from crawlerd.catalog import feedback, retries
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.feedback import Note
from crawlerd.catalog.formats import limits
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.keys import registry_unavailable
from crawlerd.catalog.poll import networks, triggers
from crawlerd.catalog.poll.networks import ListResult
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.database import Database, Session
from crawlerd.db.queue import DONE, Lease
from crawlerd.errors import without_traceback
from crawlerd.logs import fields

log = logging.getLogger(__name__)


class ListJob:
    def __init__(self, settings: Settings, database: Database, registry: Registry) -> None:
        self._settings = settings
        self._database = database
        self._registry = registry

    def __call__(self, lease: Lease) -> None:
        network = lease.key
        runs = triggers.start(self._database, network)
        try:
            with retries.as_faults(lease):
                listing, whole = self._registry.network(network)
            fault = (
                None if whole else registry_unavailable("did not serve the whole of the network's listing")
            )
        except Fault as failure:
            listing, whole, fault = {}, False, without_traceback(failure)
        if fault:
            log.warning("list: %s", fault.message, extra=fields(network=network, detail=fault.detail))

        limit = limits.MAX_INDEXES_PER_PUBLISHER
        message = f"only the first {limit} of the publisher's indexes are read"
        notes = [
            Note(node_id, "", Fault("over_limit", message, found=len(urls)))
            for node_id, urls in listing.items()
            if len(urls) > limit
        ]
        record_errors = {note.node_id: str(note.fault) for note in notes}
        error = f"{fault.code}: {fault.message}" if fault else None
        capped = {node_id: urls[:limit] for node_id, urls in listing.items()}
        listed = ListResult(capped, whole, error, record_errors)

        def record(session: Session) -> None:
            if not queue.hold(session, [lease]):
                return
            interval = self._settings.index_interval_seconds
            configured = networks.record(session, network, listed, interval, runs.values())
            triggers.mark_listed(session, list(runs), network, error)
            feedback.record(session, notes)
            verdict = retries.after_pause(fault, lease.age) or retries.poll_verdict(
                fault, lease.attempts, self._settings
            )
            queue.settle(session, [(lease, verdict if configured else DONE)])

        self._database.transact(record)
