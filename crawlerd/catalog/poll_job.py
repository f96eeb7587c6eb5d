"""The poll job: check the publisher's keys, read its index if that changed, and verify the entries that did."""

import logging
from datetime import UTC, datetime
from functools import partial

from crawlerd.catalog import retries
from crawlerd.catalog.download import Downloader, Spool
from crawlerd.catalog.memory import MemoryBudget
from crawlerd.catalog.registry import Registry
from crawlerd.catalog.rules import lint, scope, triage
from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.keys import KeyNotAllowed, PublicKey, Standing
from crawlerd.catalog.rules.verify import Keyring
from crawlerd.catalog.rules.wire import Index, read_index
from crawlerd.catalog.store.indexes import IndexStore, Poll, StoredIndex
from crawlerd.config.settings import Settings
from crawlerd.db.queue import DONE, Lease
from crawlerd.logs import fields
from crawlerd.metrics import Metrics

log = logging.getLogger(__name__)


class PollJob:
    def __init__(
        self,
        settings: Settings,
        store: IndexStore,
        downloader: Downloader,
        registry: Registry,
        budget: MemoryBudget,
        metrics: Metrics,
        key_max_age: float,
    ) -> None:
        self._settings = settings
        self._store = store
        self._downloader = downloader
        self._registry = registry
        self._budget = budget
        self._metrics = metrics
        self._key_max_age = key_max_age

    def __call__(self, lease: Lease) -> None:
        index = self._store.load(lease.key)
        if index is None:
            self._store.settle(lease, DONE, None)
            return
        poll = Poll(index, dict(index.standings), index.etag, index.last_modified)
        try:
            with retries.as_faults(lease):
                self._check_keys(poll)
                if index.node_id and not index.may_carry(index.node_id):
                    poll.sightings, poll.etag, poll.last_modified = [], None, None
                elif poll.keys_changed:
                    # Entries that were signed again with another key must be read before any is hidden.
                    poll.etag = poll.last_modified = None
                if (index.static or index.listers) and self._read(lease, poll):
                    return
        except Fault as fault:
            poll.fault = fault.at(index.url)
        self._settle(lease, poll)

    def _check_keys(self, poll: Poll) -> None:
        for key_id, before in poll.index.standings.items():
            try:
                max_age = 0 if before.revoked else self._key_max_age
                key = self._registry.key(poll.index.node_id or "", key_id, max_age, retry=False)
                poll.standings[key_id] = Standing.of(key)
            except KeyNotAllowed as fault:
                poll.standings[key_id] = before._replace(memberships=fault.memberships)
            except Fault as fault:
                # An outage says nothing, and a key that expired or vanished is ordinary rotation.
                if fault.code == "revoked_key":
                    poll.standings[key_id] = before._replace(revoked=True)
                elif fault.transient:
                    poll.fault = fault

    def _read(self, lease: Lease, poll: Poll) -> bool:
        """Returns whether the index had changed; then it has settled the poll, while it had room in memory."""
        stored = poll.index
        with Spool() as spool:
            download = self._downloader.fetch_if_changed(stored.url, spool, poll.etag, poll.last_modified)
            if download is None:
                return False
            poll.etag = poll.last_modified = None
            with self._budget.room(download.length):
                index = read_index(spool.read(download))
                self._verify(poll, stored, index)
                # Otherwise a 304 would bury the entries that were never checked.
                undecided = [
                    each.fault for each in poll.sightings or () if each.fault and each.fault.transient
                ]
                if undecided:
                    poll.fault = undecided[0]
                else:
                    poll.etag, poll.last_modified = download.etag, download.last_modified
                self._settle(lease, poll)
                poll.sightings = None
                del index
        return True

    def _verify(self, poll: Poll, stored: StoredIndex, index: Index) -> None:
        if not stored.may_carry(index.node_id):
            raise scope.node_mismatch(stored.listers[0] if len(stored.listers) == 1 else "", index.node_id)
        sightings, nameless = triage.sight(index)
        keyring = Keyring(partial(self._registry.key, index.node_id))
        is_known = index.node_id == stored.node_id
        triage.verify_changed(sightings, self._store.entry_hashes(sightings) if is_known else {}, keyring)
        used = {k: Standing.of(key) for k, key in keyring.answers.items() if isinstance(key, PublicKey)}
        poll.standings = used | (poll.standings if is_known else {})
        poll.node_id, poll.sightings = index.node_id, sightings
        poll.entry_faults = [fault.at(stored.url) for fault in nameless[:1]]
        poll.warnings = list(lint.staleness_warnings(index.next_update, stored.url, datetime.now(UTC)))

    def _settle(self, lease: Lease, poll: Poll) -> None:
        fault = poll.fault
        lease.stalled = bool(fault and fault.code == "timeout")
        self._store.settle(lease, retries.poll_verdict(fault, lease.attempts, self._settings), poll)
        outcome = "failed" if fault else "read" if poll.node_id else "unchanged"
        self._metrics.polls.labels(outcome, fault.code if fault else "").inc()
        if fault:
            log.warning("poll: %s", fault, extra=fields(code=fault.code, detail=fault.detail))
        for each in poll.sightings or ():
            if each.fault and not each.fault.transient:
                self._metrics.syncs.labels("refused", each.fault.code).inc()
                log.warning("entry: %s", each.fault, extra=fields(node=poll.node_id, catalog=each.catalog_id))
