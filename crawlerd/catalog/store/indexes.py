"""What a poll reads and writes."""

from collections.abc import Mapping, Sequence
from typing import Any

from crawlerd.catalog.rules import scope
from crawlerd.catalog.rules.faults import RECHECKED_BY_SWEEP, Fault
from crawlerd.catalog.rules.keys import KeyStatus
from crawlerd.catalog.rules.polls import Poll, StoredIndex, Unreadable, Validators
from crawlerd.catalog.rules.triage import Row, Sighting, Triage, triage
from crawlerd.catalog.store import SYNC, feedback
from crawlerd.catalog.store.feedback import Note
from crawlerd.db import queue
from crawlerd.db.batch import Batched, batched_transaction
from crawlerd.db.database import Database, Session
from crawlerd.db.queue import Job, Lease, Verdict
from crawlerd.db.sql import Queryable, Statements, as_json, from_column, to_column

SQL = Statements(__file__)


def read_key_statuses(stored: Mapping[str, Any] | None) -> dict[str, KeyStatus]:
    return {key_id: KeyStatus(*values) for key_id, values in (stored or {}).items()}


def save_keys(db: Queryable, key_statuses: Mapping[tuple[str, str], KeyStatus], *, replace: bool) -> None:
    rows = [{"node_id": node, "key_id": key, **each._asdict()} for (node, key), each in key_statuses.items()]
    if rows:
        db.rows(SQL["set_keys" if replace else "add_keys"], {"keys": as_json(rows)})


def unlist(db: Queryable, index_id: str, row_ids: list[str]) -> None:
    db.rows(SQL["unlist"], {"index": index_id, "ids": row_ids})


def catalogs_of(db: Queryable, index_ids: list[str]) -> list[Job]:
    """The sync jobs of all that the indexes list."""
    return [Job(*row) for row in db.rows(SQL["catalogs_of_indexes"], {"ids": index_ids})]


class IndexStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.load = Batched(self._load)
        self._finish = batched_transaction(database, _finish)

    def entry_hashes(self, sightings: Sequence[Sighting]) -> dict[str, str]:
        return dict(self._database.rows(SQL["entry_hashes"], {"ids": [each.row_id for each in sightings]}))

    def settle(self, lease: Lease, verdict: Verdict, poll: Poll | None) -> None:
        self._finish((lease, verdict, poll))

    def _load(self, ids: Sequence[str]) -> list[StoredIndex | None]:
        found = {row.id: _stored_index(row) for row in self._database.rows(SQL["load"], {"ids": list(ids)})}
        return [found.get(each) for each in ids]


def _stored_index(row: Any) -> StoredIndex:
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
    )


def _finish(session: Session, settled: Sequence[tuple[Lease, Verdict, Poll | None]]) -> list[None]:
    held = queue.settle(session, [(lease, verdict) for lease, verdict, _ in settled])
    polls = [poll for lease, _, poll in settled if poll and lease.token in held]
    notes: list[Note] = []
    keys: dict[tuple[str, str], KeyStatus] = {}
    for poll in sorted(polls, key=lambda each: each.node_id or ""):
        notes += _notes_on_index(poll)
        node_id = poll.node_id
        if node_id is None:
            continue
        before = poll.index.key_statuses if node_id == poll.index.node_id else {}
        keys |= {
            (node_id, key_id): now for key_id, now in poll.key_statuses.items() if before.get(key_id) != now
        }
        if poll.sightings is not None:
            notes += _store_entries(session, poll, node_id, poll.sightings)
        _wake_catalogs(session, poll)
    save_keys(session, keys, replace=True)
    session.rows(SQL["record"], {"polls": as_json([_poll_row(poll) for poll in polls])})
    feedback.record(session, notes)
    return [None] * len(settled)


def _notes_on_index(poll: Poll) -> list[Note]:
    index, read = poll.index, poll.read
    if read is None:
        # Until an index is read, all that is known of its publisher is who listed it.
        told = index.listers or filter(None, [index.node_id])
        return [Note(node, "", poll.fault) for node in told] if poll.fault else []
    remarks = filter(None, (poll.fault, read.entry_fault, *read.warnings))
    others = (lister for lister in index.listers if lister != read.node_id)
    return [
        *(Note(read.node_id, "", fault) for fault in remarks),
        *(Note(each, "", scope.node_mismatch(each, read.node_id).at(index.url)) for each in others),
    ]


def _wake_catalogs(session: Session, poll: Poll) -> None:
    if poll.ends_staleness or poll.index.has_other_keys(poll.key_statuses):
        queue.enqueue(session, SYNC, catalogs_of(session, [poll.index.id]))
    elif poll.index.retried:
        waiting = session.rows(SQL["queued_catalogs_of_index"], {"index": poll.index.id})
        queue.enqueue(session, SYNC, (Job(*row) for row in waiting))


def _poll_row(poll: Poll) -> dict[str, object]:
    read, fault, validators = poll.read, poll.fault, poll.validators
    key_statuses_differ = poll.key_statuses != poll.index.key_statuses_seen
    return {
        "id": poll.index.id,
        "error": fault and str(fault),
        "validators_epoch": poll.index.validators_epoch,
        "etag": validators.etag,
        "last_modified": validators.last_modified,
        "reached": poll.reached_index,
        "unreadable": isinstance(poll.found, Unreadable),
        "ends_staleness": poll.ends_staleness,
        "node_id": read and read.node_id,
        "entry_error": str(read.entry_fault) if read and read.entry_fault else None,
        "key_statuses": {k: list(v) for k, v in poll.key_statuses.items()} if key_statuses_differ else None,
    }


def _store_entries(session: Session, poll: Poll, node_id: str, sightings: list[Sighting]) -> list[Note]:
    about = {"index": poll.index.id, "node_id": node_id}
    session.rows(SQL["lock_node"], about)
    wanted = {"nodes": [node_id, poll.index.node_id], "ids": [each.row_id for each in sightings]}
    rows = {row.id: Row(*row) for row in session.rows(SQL["rows"], about | wanted)}
    revoked = {key_id for key_id, key_status in poll.key_statuses.items() if key_status.revoked}
    result = triage(sightings, rows, revoked, poll.index.url)

    queue.enqueue(session, SYNC, (Job(each.row_id, node_id) for each in result.accepted), rearm=True)
    queue.enqueue(session, SYNC, (Job(row_id, node_id) for row_id in result.woken))
    _write(session, about, result)
    return [Note(node_id, catalog_id, fault) for catalog_id, fault in result.remarks] + [
        Note(row.node_id, from_column(row.catalog_id), _why_unlisted(poll.index, row))
        for row in result.unlisted
        if row.has_entry and not row.tombstone and not row.listed_elsewhere
    ]


def _why_unlisted(index: StoredIndex, row: Row) -> Fault:
    if index.may_carry(row.node_id):
        return Fault("missing", "the catalog is no longer listed, and has no tombstone", url=index.url)
    message = f"no network that this crawler serves lists the index for {row.node_id} any more"
    return Fault("delisted", message, url=index.url)


def _write(session: Session, about: Mapping[str, object], result: Triage) -> None:
    accepted = [
        {
            "id": each.row_id,
            "catalog_id": to_column(each.catalog_id),
            "entry": each.text,
            "entry_hash": each.hash,
            "entry_version": each.verified.entry.version,
            "key_id": each.verified.key_id,
            "key_record": each.verified.key_record,
            "tombstone": each.verified.entry.retired,
            "network_ids": each.verified.entry.network_ids,
            "masters": [to_column(master) for master in each.verified.entry.masters],
        }
        for each in result.accepted
        if each.verified
    ]
    listed_or_refused = [
        {
            "id": each.row_id,
            "catalog_id": to_column(each.catalog_id),
            "refusal": refusal and str(refusal),
            "refusal_code": refusal and refusal.code,
            "refusal_parks": bool(refusal and refusal.code in RECHECKED_BY_SWEEP),
            "refused_hash": refusal and each.hash,
            "refused_version": refusal and each.stated_version,
        }
        for each, refusal in result.listed_or_refused
    ]
    for name, entries in (("accept", accepted), ("list_or_refuse", listed_or_refused)):
        if entries:
            session.rows(SQL[name], {**about, "entries": as_json(entries)})
    if result.read_again:
        session.rows(SQL["read_again"], {"ids": result.read_again})
    if result.unlisted:
        unlist(session, str(about["index"]), [row.id for row in result.unlisted])
