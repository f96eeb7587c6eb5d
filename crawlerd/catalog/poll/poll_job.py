"""The poll job: check the publisher's keys, download its index if it changed, and verify changed entries."""

import logging
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

from crawlerd.catalog import retries
from crawlerd.catalog.clients.download import Downloader, Spool
from crawlerd.catalog.clients.memory import MemoryBudget
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.formats import scope
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Index, read_index
from crawlerd.catalog.formats.keys import KeyNotAllowed, KeyStatus, PublicKey
from crawlerd.catalog.formats.verify import Keyring
from crawlerd.catalog.poll import results, triage
from crawlerd.catalog.poll.indexes import IndexStore
from crawlerd.catalog.poll.results import (
    FetchOutcome,
    Keys,
    NotFetched,
    Poll,
    Read,
    StoredIndex,
    Unchanged,
    Unreadable,
    Validators,
)
from crawlerd.catalog.push import lint
from crawlerd.config.settings import Settings
from crawlerd.db.queue import DONE, Lease
from crawlerd.errors import without_traceback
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
        # An index keeps its reservation of memory until its entries are stored.
        with ExitStack() as memory:
            self._settle(lease, self._poll(lease, index, memory))

    def _poll(self, lease: Lease, index: StoredIndex, memory: ExitStack) -> Poll:
        keys, sent = Keys(index.key_statuses), index.validators
        try:
            with retries.as_faults(lease):
                keys = self._check_keys(index)
                sent = results.validators_to_send(index, keys, self._settings.refetch_index_seconds)
                found = self._fetch(index, keys, sent, memory)
        except Fault as fault:
            found = Unreadable(fault.at(index.url))
        return Poll(index, keys, sent, found)

    def _check_keys(self, index: StoredIndex) -> Keys:
        key_statuses, outage = dict(index.key_statuses), None
        for key_id, before in index.key_statuses.items():
            try:
                max_age = 0 if before.revoked or index.retried else self._key_max_age
                key = self._registry.key(index.node_id or "", key_id, max_age, retry=False)
                key_statuses[key_id] = KeyStatus.of(key)
            except KeyNotAllowed as fault:
                key_statuses[key_id] = before._replace(memberships=fault.memberships)
            except Fault as fault:
                # Only revocation changes the status. A key that expired or was deleted is normal key rotation.
                if fault.code == "revoked_key":
                    key_statuses[key_id] = before._replace(revoked=True)
                elif fault.transient:
                    outage = without_traceback(fault)
        return Keys(key_statuses, outage)

    def _fetch(self, stored: StoredIndex, keys: Keys, sent: Validators, memory: ExitStack) -> FetchOutcome:
        if not stored.static and not stored.listers:
            return NotFetched()
        with Spool() as spool:
            download = self._downloader.fetch_if_changed(stored.url, spool, sent.etag, sent.last_modified)
            if download is None:
                return Unchanged()
            memory.enter_context(self._budget.reserve(download.length))
            index = read_index(spool.read(download))
        return self._verify(stored, keys, index, Validators(download.etag, download.last_modified))

    def _verify(self, stored: StoredIndex, keys: Keys, index: Index, validators: Validators) -> Read:
        if not stored.is_allowed_for(index.node_id):
            raise scope.node_mismatch(stored.listers[0] if len(stored.listers) == 1 else "", index.node_id)
        entries, id_faults = triage.read_entries(index)
        max_age = 0 if stored.retried else float("inf")
        keyring = Keyring(partial(self._registry.key, index.node_id, max_age=max_age))
        # If the index now has another nodeId, the stored entries and keys are another publisher's.
        stored_hashes, known_keys = {}, {}
        if index.node_id == stored.node_id:
            stored_hashes, known_keys = self._store.entry_hashes(entries), keys.key_statuses
        triage.verify_changed(entries, stored_hashes, keyring)
        used_keys = {
            key_id: KeyStatus.of(key) for key_id, key in keyring.answers.items() if isinstance(key, PublicKey)
        }
        return Read(
            index.node_id,
            entries,
            validators,
            key_statuses=used_keys | known_keys,
            entry_fault=id_faults[0].at(stored.url) if id_faults else None,
            warnings=list(lint.staleness_warnings(index.next_update, stored.url, datetime.now(UTC))),
        )

    def _settle(self, lease: Lease, poll: Poll) -> None:
        """Hands the poll to the store, which compares its entries with the stored ones and queues the syncs."""
        fault = poll.fault
        lease.stalled = fault is not None and fault.code == "timeout"
        self._store.settle(lease, retries.poll_verdict(fault, lease.attempts, self._settings), poll)
        self._report(poll, fault)

    def _report(self, poll: Poll, fault: Fault | None) -> None:
        if fault:
            self._metrics.polls.labels("failed", fault.code).inc()
            log.warning("poll: %s", fault, extra=fields(code=fault.code, detail=fault.detail))
        else:
            self._metrics.polls.labels("read" if poll.read else "unchanged", "").inc()
        for each in poll.entries or ():
            if each.fault and not each.fault.transient:
                self._metrics.syncs.labels("refused", each.fault.code).inc()
                log.warning("entry: %s", each.fault, extra=fields(node=poll.node_id, catalog=each.catalog_id))
