"""Loads an index's stored state for a poll, and stores the poll's result."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from crawlerd.catalog import feedback, selection
from crawlerd.catalog.feedback import Checked, Note
from crawlerd.catalog.formats import scope
from crawlerd.catalog.formats.faults import RECHECKED_BY_SWEEP, Fault
from crawlerd.catalog.formats.keys import KeyStatus
from crawlerd.catalog.kinds import RECHECK, SYNC
from crawlerd.catalog.poll.results import Poll, StoredIndex, Unreadable, Validators
from crawlerd.catalog.poll.triage import ListedEntry, Row, Triage, triage, triage_delisted
from crawlerd.db import queue
from crawlerd.db.batch import in_transaction
from crawlerd.db.database import Database, Session
from crawlerd.db.queue import Job, Lease, Priority, Verdict
from crawlerd.db.sql import Queryable, Statements, as_json, from_column, to_column

SQL = Statements(__file__, selection.SQL)
_FEW_NEW_CATALOGS = 10


class _IndexRow(NamedTuple):
    id: str
    url: str
    static: bool
    node_id: str | None
    etag: str | None
    last_modified: str | None
    key_statuses_seen: dict[str, list[Any]] | None
    listers: list[str]
    key_statuses: dict[str, list[Any]] | None
    validators_epoch: int
    seconds_since_download: float
    stale: bool
    retried: bool
    was_polled: bool
    seconds_since_keys_wanted: float
    delisted_since: datetime | None


def read_key_statuses(stored: Mapping[str, list[Any]] | None) -> dict[str, KeyStatus]:
    """Reads the JSON that has a list of a status's fields under each key's name."""
    return {name: KeyStatus(*values) for name, values in (stored or {}).items()}


def save_keys(db: Queryable, key_statuses: Mapping[tuple[str, str], KeyStatus], *, replace: bool) -> None:
    rows = [{"node_id": node, "key_id": key, **each._asdict()} for (node, key), each in key_statuses.items()]
    if rows:
        db.rows(SQL["set_keys" if replace else "add_keys"], {"keys": as_json(rows)})


def unlist(db: Queryable, index_id: str, row_ids: list[str]) -> None:
    db.rows(SQL["unlist"], {"index": index_id, "ids": row_ids})
    _cancel_rechecks(db, row_ids)


def _cancel_rechecks(db: Queryable, row_ids: list[str]) -> None:
    if row_ids:
        db.rows(SQL["cancel_rechecks"], {"ids": row_ids, "codes": list(RECHECKED_BY_SWEEP)})


def catalogs_of(db: Queryable, index_ids: list[str]) -> list[Job]:
    """The sync jobs of every catalog that these indexes list."""
    return db.records(Job, SQL["catalogs_of_indexes"], {"ids": index_ids})


class IndexStore:
    """Its functions are for `together`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.settle = in_transaction(database, _settle_all)

    def entry_hashes(self, indexes: Sequence[Sequence[ListedEntry]]) -> list[dict[str, str]]:
        ids = [each.row_id for entries in indexes for each in entries]
        return [dict(self._database.rows(SQL["entry_hashes"], {"ids": ids}))] * len(indexes)

    def key_statuses(self, node_ids: Sequence[str]) -> list[dict[str, KeyStatus]]:
        found = dict(self._database.rows(SQL["keys_of_nodes"], {"nodes": list(node_ids)}))
        return [read_key_statuses(found[each]) for each in node_ids]

    def load(self, ids: Sequence[str]) -> list[StoredIndex | None]:
        rows = self._database.records(_IndexRow, SQL["load"], {"ids": list(ids)})
        found = {row.id: _stored_index(row) for row in rows}
        return [found.get(each) for each in ids]


def _stored_index(row: _IndexRow) -> StoredIndex:
    return StoredIndex(
        id=row.id,
        url=row.url,
        static=row.static,
        node_id=row.node_id,
        validators=Validators(row.etag, row.last_modified),
        key_statuses_seen=read_key_statuses(row.key_statuses_seen),
        listers=row.listers,
        key_statuses=read_key_statuses(row.key_statuses),
        validators_epoch=row.validators_epoch,
        seconds_since_download=row.seconds_since_download,
        stale=row.stale,
        retried=row.retried,
        was_polled=row.was_polled,
        seconds_since_keys_wanted=row.seconds_since_keys_wanted,
        delisted_since=row.delisted_since,
    )


def _settle_all(session: Session, settled: Sequence[tuple[Lease, Verdict, Poll | None]]) -> list[None]:
    """Ends the leases of a batch of polls, and stores each poll whose lease was still held."""
    held = queue.settle(session, [(lease, verdict) for lease, verdict, _ in settled])
    polls = [poll for lease, _, poll in settled if poll and lease.token in held]
    _store_polls(session, polls)
    return [None] * len(settled)


def _store_polls(session: Session, polls: list[Poll]) -> None:
    notes: list[Note] = []
    keys: dict[tuple[str, str], KeyStatus] = {}
    # Each poll locks its publisher. Sorting makes all batches take those locks in the same order.
    for poll in sorted(polls, key=lambda each: each.node_id or ""):
        notes += _notes_on_index(poll)
        node_id = poll.node_id
        if node_id is None:
            continue
        keys |= _changed_keys(poll, node_id)
        if poll.entries is not None:
            notes += _store_entries(session, poll, node_id, poll.entries)
        _queue_affected_syncs(session, poll)
    save_keys(session, keys, replace=True)
    session.rows(SQL["record"], {"polls": as_json([_poll_row(poll) for poll in polls])})
    feedback.record(session, notes)
    read_again = [
        (each.read.node_id, each.index.url) for each in polls if each.read and each.index.was_polled
    ]
    feedback.resolve(session, [Checked(node_id, "", url=url) for node_id, url in read_again])


def _changed_keys(poll: Poll, node_id: str) -> dict[tuple[str, str], KeyStatus]:
    before = poll.index.key_statuses if node_id == poll.index.node_id else {}
    return {(node_id, key_id): now for key_id, now in poll.key_statuses.items() if before.get(key_id) != now}


def _notes_on_index(poll: Poll) -> list[Note]:
    index, read = poll.index, poll.read
    if read is None:
        return _notes_on_unread_index(index, poll.fault)
    faults = (poll.fault, read.entry_fault, *read.warnings)
    notes = [Note(read.node_id, "", fault) for fault in faults if fault]
    for lister in index.listers:
        if lister != read.node_id:
            notes.append(Note(lister, "", scope.node_mismatch(lister, read.node_id).at(index.url)))
    return notes


def _notes_on_unread_index(index: StoredIndex, fault: Fault | None) -> list[Note]:
    """An unread index has no nodeId, so its fault goes to the subscribers who list it, or to its last publisher."""
    if fault is None:
        return []
    if index.listers:
        return [Note(lister, "", fault) for lister in index.listers]
    if index.node_id:
        return [Note(index.node_id, "", fault)]
    return []


def _queue_affected_syncs(session: Session, poll: Poll) -> None:
    if poll.ends_staleness or poll.index.has_changed_keys(poll.key_statuses):
        priority = Priority.URGENT if poll.index.has_newly_revoked_key(poll.key_statuses) else Priority.FRESH
        queue.enqueue(session, SYNC, catalogs_of(session, [poll.index.id]), priority)
    elif poll.index.retried:
        queued = session.records(Job, SQL["queued_catalogs_of_index"], {"index": poll.index.id})
        queue.enqueue(session, SYNC, queued, Priority.FRESH)


def _poll_row(poll: Poll) -> dict[str, object]:
    """A key that is left out here reaches the statement as NULL."""
    read, fault, validators = poll.read, poll.fault, poll.validators
    row: dict[str, object] = {
        "id": poll.index.id,
        "validators_epoch": poll.index.validators_epoch,
        "etag": validators.etag,
        "last_modified": validators.last_modified,
        "reached": poll.reached_index,
        "unreadable": isinstance(poll.found, Unreadable),
        "ends_staleness": poll.ends_staleness,
    }
    if fault:
        row["error"] = str(fault)
    if read:
        row["node_id"] = read.node_id
    if read and read.entry_fault:
        row["entry_error"] = str(read.entry_fault)
    if poll.key_statuses != poll.index.key_statuses_seen:
        row["key_statuses"] = {name: list(status) for name, status in poll.key_statuses.items()}
    return row


def _store_entries(session: Session, poll: Poll, node_id: str, entries: list[ListedEntry]) -> list[Note]:
    """Compares the entries with the stored ones under the publisher's lock, stores the result and queues syncs."""
    source: dict[str, Any] = {"index": poll.index.id, "node_id": node_id}
    session.rows(SQL["lock_node"], source)
    wanted = {"ids": [each.row_id for each in entries]}
    rows = {row.id: row for row in session.records(Row, SQL["rows"], source | wanted)}
    revoked = {key_id for key_id, key_status in poll.key_statuses.items() if key_status.revoked}
    is_listed = poll.index.is_allowed_for(node_id)
    result = (triage if is_listed else triage_delisted)(entries, rows, revoked, poll.index.url)

    jobs = defaultdict(list)
    for each, priority in _priorities(result.accepted, rows, is_known_index=poll.index.node_id == node_id):
        jobs[priority].append(Job(each.row_id, node_id))
    queue.park(session, RECHECK, (Job(row_id, node_id) for row_id in result.to_recheck))
    for priority, accepted in jobs.items():
        queue.enqueue(session, SYNC, accepted, priority, rearm=True)
    queue.enqueue(session, SYNC, (Job(row_id, node_id) for row_id in result.to_sync), Priority.BULK)
    _write(session, source | {"triggered_ago": poll.triggered_ago}, result, is_listed=is_listed)
    changed = [*result.accepted, *(each for each, _ in result.listed_or_refused)]
    _cancel_rechecks(session, [each.row_id for each in changed if each.row_id in rows])
    return _notes_on_entries(poll.index, node_id, result)


def _priorities(
    accepted: list[ListedEntry], rows: Mapping[str, Row], *, is_known_index: bool
) -> Iterator[tuple[ListedEntry, Priority]]:
    """First syncs are bulk work, unless a seller has just added a few catalogs."""
    first = {each.row_id for each in accepted if each.row_id not in rows or not rows[each.row_id].key_id}
    are_few = is_known_index and len(first) <= _FEW_NEW_CATALOGS
    for each in accepted:
        if each.takes_off_sale and each.row_id in rows:
            yield each, Priority.URGENT
        else:
            yield each, Priority.FRESH if are_few or each.row_id not in first else Priority.BULK


def _notes_on_entries(index: StoredIndex, node_id: str, result: Triage) -> list[Note]:
    notes = [Note(node_id, catalog_id, fault) for catalog_id, fault in result.faults]
    for row in result.unlisted:
        if row.has_entry and not row.tombstone and not row.listed_elsewhere:
            notes.append(Note(row.node_id, from_column(row.catalog_id), _why_unlisted(index, row)))
    return notes


def _why_unlisted(index: StoredIndex, row: Row) -> Fault:
    if index.is_allowed_for(row.node_id):
        return Fault("missing", "the catalog is no longer listed, and has no tombstone", url=index.url)
    message = f"no network that this crawler serves lists the index for {row.node_id} any more"
    return Fault("delisted", message, url=index.url)


def _write(session: Session, source: Mapping[str, Any], result: Triage, *, is_listed: bool) -> None:
    if result.accepted:
        rows = [_accepted_row(each) for each in result.accepted]
        session.rows(SQL["accept"], {**source, "is_listed": is_listed, "entries": as_json(rows)})
    if result.listed_or_refused:
        rows = [_listed_or_refused_row(each, refusal) for each, refusal in result.listed_or_refused]
        session.rows(SQL["list_or_refuse"], {**source, "entries": as_json(rows)})
    if result.confirmed:
        session.rows(SQL["confirm_restored"], {"ids": result.confirmed})
    if result.unlisted:
        unlist(session, source["index"], [row.id for row in result.unlisted])


def _accepted_row(listed: ListedEntry) -> dict[str, object]:
    assert listed.verified is not None
    entry, key_id, key_record = listed.verified
    return {
        "id": listed.row_id,
        "catalog_id": to_column(listed.catalog_id),
        "entry": listed.text,
        "entry_hash": listed.hash,
        "entry_version": entry.version,
        "key_id": key_id,
        "key_record": key_record,
        "versions_by_key": listed.versions_by_key or None,
        "tombstone": entry.retired,
        "network_ids": entry.network_ids,
        "masters": [to_column(master) for master in entry.masters],
    }


def _listed_or_refused_row(listed: ListedEntry, refusal: Fault | None) -> dict[str, object]:
    row: dict[str, object] = {"id": listed.row_id, "catalog_id": to_column(listed.catalog_id)}
    if refusal is None:
        return row
    return row | {
        "refusal": str(refusal),
        "refusal_code": refusal.code,
        "refused_hash": listed.hash,
        "refused_version": listed.stated_version,
    }
