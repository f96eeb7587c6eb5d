"""The poll job: check the publisher's keys, download its index if it changed, and verify changed entries."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from crawlerd.catalog import retries
from crawlerd.catalog.clients.download import Download, Downloader, Spool
from crawlerd.catalog.clients.keyring import BatchKeyring
from crawlerd.catalog.clients.memory import Reservation
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.formats import scope
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Index, read_index
from crawlerd.catalog.formats.keys import KeyStatus, PublicKey, id_in_registry, next_status
from crawlerd.catalog.poll import results, triage
from crawlerd.catalog.poll.indexes import IndexStore
from crawlerd.catalog.poll.results import (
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
from crawlerd.db.batch import side_by_side, together
from crawlerd.db.queue import DONE, Lease, Priority
from crawlerd.errors import without_traceback
from crawlerd.logs import fields
from crawlerd.metrics import Metrics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PollJob:
    settings: Settings
    store: IndexStore
    downloader: Downloader
    registry: Registry
    reserve_memory: Callable[[], Reservation]
    metrics: Metrics
    key_max_age: float

    async def __call__(self, lease: Lease) -> None:
        index = await together(self.store.load, lease.key)
        if index is None:
            await together(self.store.settle, (lease, DONE, None))
            return
        # An index keeps its reservation of memory until its entries are stored.
        with closing(self.reserve_memory()) as memory:
            poll = await self._poll(lease, index, memory)
            fault = poll.fault
            lease.stalled = fault is not None and fault.code == "timeout"
            verdict = retries.after_pause(fault, lease.age) or retries.poll_verdict(
                fault, lease.attempts, self.settings
            )
            await together(self.store.settle, (lease, verdict, poll))
            self._report(poll, fault)

    async def _poll(self, lease: Lease, index: StoredIndex, memory: Reservation) -> Poll:
        poll = Poll(
            index,
            Keys(index.key_statuses),
            index.validators,
            NotFetched(),
            self.settings.hide_missing_after_seconds,
        )
        if lease.priority is Priority.FRESH:
            poll.triggered_ago = lease.age
        try:
            with retries.as_faults(lease):
                with Spool() as spool:
                    download = await side_by_side(self._fetch, poll, spool)
                    if download is None:
                        return poll
                    await memory.resize(download.length)
                    read = read_index(spool.read(download))
                validators = Validators(download.etag, download.last_modified)
                poll.found = await self._verify(index, poll.keys, read, validators)
        except Fault as fault:
            poll.found = Unreadable(fault.at(index.url))
        return poll

    def _fetch(self, poll: Poll, spool: Spool) -> Download | None:
        """Asks the registry about the keys, and then the host for the index. Notes the answers in `poll`."""
        index = poll.index
        poll.keys = self._check_keys(index)
        poll.sent = results.validators_to_send(index, poll.keys, self.settings.refetch_index_seconds)
        if not index.static and not index.listers and index.delisted_since is None:
            return None
        poll.found = Unchanged()
        return self.downloader.fetch_if_changed(index.url, spool, *poll.sent)

    def _check_keys(self, index: StoredIndex) -> Keys:
        key_statuses, outage = {}, None
        for name, before in index.key_statuses.items():
            is_doubted = before.revoked or before.is_missing or index.retried
            max_age = 0 if is_doubted else index.seconds_since_keys_wanted + self.key_max_age
            answer: PublicKey | Fault
            try:
                answer = self.registry.key(index.node_id or "", id_in_registry(name), max_age, retry=False)
            except Fault as fault:
                answer = without_traceback(fault)
                outage = answer if answer.transient else outage
            seen = index.key_statuses_seen.get(name)
            key_statuses[name] = next_status(before, answer, was_missing=bool(seen and seen.is_missing))
        return Keys(key_statuses, outage)

    async def _verify(self, stored: StoredIndex, keys: Keys, index: Index, validators: Validators) -> Read:
        if not stored.is_read_for(index.node_id):
            raise scope.node_mismatch(stored.listers[0] if len(stored.listers) == 1 else "", index.node_id)
        entries, id_faults = triage.read_entries(index)
        max_age = 0 if stored.retried else float("inf")
        # If the index now has another nodeId, the stored entries and keys are another publisher's.
        if index.node_id == stored.node_id:
            stored_hashes, known_keys = await together(self.store.entry_hashes, entries), keys.key_statuses
        else:
            stored_hashes, known_keys = {}, await together(self.store.key_statuses, index.node_id)
        keyring = BatchKeyring(self.registry, index.node_id, known_keys, max_age)
        await keyring.run(partial(triage.verify_changed, entries, stored_hashes, keyring))
        for each in entries:
            if each.verified:
                each.verified = each.verified._replace(key_id=keyring.name(each.verified.key_id))
        used_keys = {
            keyring.name(key_id): KeyStatus.of(key)
            for key_id, key in keyring.answers.items()
            if isinstance(key, PublicKey)
        }
        return Read(
            index.node_id,
            entries,
            validators,
            key_statuses=used_keys | known_keys,
            entry_fault=id_faults[0].at(stored.url) if id_faults else None,
            warnings=list(lint.staleness_warnings(index.next_update, stored.url, datetime.now(UTC))),
        )

    def _report(self, poll: Poll, fault: Fault | None) -> None:
        if fault:
            self.metrics.polls.labels("failed", fault.code).inc()
            log.warning("poll: %s", fault, extra=fields(code=fault.code, detail=fault.detail))
        else:
            self.metrics.polls.labels("read" if poll.read else "unchanged", "").inc()
        for each in poll.entries or ():
            if each.fault and not each.fault.transient:
                self.metrics.syncs.labels("refused", each.fault.code).inc()
                log.warning("entry: %s", each.fault, extra=fields(node=poll.node_id, catalog=each.catalog_id))
