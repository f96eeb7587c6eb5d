"""What a poll reads and writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from crawlerd.catalog.rules import scope
from crawlerd.catalog.rules.faults import UNAUTHENTICATED, Fault
from crawlerd.catalog.rules.keys import Standing
from crawlerd.catalog.rules.triage import Row, Sighting, Triage, triage
from crawlerd.catalog.store import SYNC, feedback
from crawlerd.catalog.store.feedback import Note
from crawlerd.db import queue
from crawlerd.db.batch import Batched, batched_transaction
from crawlerd.db.database import Database, Session
from crawlerd.db.queue import Job, Lease, Verdict
from crawlerd.db.sql import Queryable, Statements, as_json, from_column, to_column

SQL = Statements(__file__)


def read_standings(stored: Mapping[str, Any] | None) -> dict[str, Standing]:
    return {key_id: Standing(*values) for key_id, values in (stored or {}).items()}


def save_keys(db: Queryable, standings: Mapping[tuple[str, str], Standing], *, replace: bool) -> None:
    rows = [{"node_id": node, "key_id": key, **each._asdict()} for (node, key), each in standings.items()]
    if rows:
        db.rows(SQL["set_keys" if replace else "add_keys"], {"keys": as_json(rows)})


def unlist(db: Queryable, index_id: str, row_ids: list[str]) -> None:
    db.rows(SQL["unlist"], {"index": index_id, "ids": row_ids})


class StoredIndex(NamedTuple):
    id: str
    url: str
    static: bool
    node_id: str | None
    etag: str | None
    last_modified: str | None
    standings_seen: dict[str, Standing]
    listers: list[str]
    standings: dict[str, Standing]
    clearings: int

    def may_carry(self, node_id: str) -> bool:
        return self.static or node_id in self.listers


@dataclass
class Poll:
    """The result of one poll."""

    index: StoredIndex
    standings: dict[str, Standing]
    etag: str | None
    last_modified: str | None
    fault: Fault | None = None
    node_id: str | None = None
    """Set when the index was read in full."""
    sightings: list[Sighting] | None = None
    """None if the poll learned nothing about which catalogs are listed."""
    entry_faults: list[Fault] = field(default_factory=list)
    warnings: list[Fault] = field(default_factory=list)

    @property
    def keys_changed(self) -> bool:
        seen = self.index.standings_seen
        return any(seen[k] != now if k in seen else now.revoked for k, now in self.standings.items())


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
        found = {
            row.id: StoredIndex._make(
                (
                    *row[:6],
                    read_standings(row.standings),
                    row.listers,
                    read_standings(row.keys),
                    row.clearings,
                )
            )
            for row in self._database.rows(SQL["load"], {"ids": list(ids)})
        }
        return [found.get(each) for each in ids]


def _finish(session: Session, settled: Sequence[tuple[Lease, Verdict, Poll | None]]) -> list[None]:
    held = queue.settle(session, [(lease, verdict) for lease, verdict, _ in settled])
    polls = [poll for lease, _, poll in settled if poll and lease.token in held]
    notes: list[Note] = []
    keys: dict[tuple[str, str], Standing] = {}
    for poll in sorted(polls, key=lambda each: each.node_id or each.index.node_id or ""):
        node_id = poll.node_id or poll.index.node_id
        # Until an index is read, all that is known of its publisher is who listed it.
        told = [poll.node_id] if poll.node_id else poll.index.listers or filter(None, [node_id])
        remarks = [fault for fault in (poll.fault, *poll.entry_faults[:1], *poll.warnings) if fault]
        notes += [Note(node, "", fault) for node in told for fault in remarks]
        if poll.node_id:
            others = (lister for lister in poll.index.listers if lister != poll.node_id)
            notes += [
                Note(each, "", scope.node_mismatch(each, poll.node_id).at(poll.index.url)) for each in others
            ]
        if node_id is None:
            continue
        before = poll.index.standings if node_id == poll.index.node_id else {}
        keys |= {
            (node_id, key_id): now for key_id, now in poll.standings.items() if before.get(key_id) != now
        }
        if poll.sightings is not None:
            notes += _store_entries(session, poll, node_id, poll.sightings)
        if poll.keys_changed:
            catalogs = session.rows(SQL["catalogs_of_index"], {"index": poll.index.id})
            queue.enqueue(session, SYNC, (Job(*row) for row in catalogs))
    save_keys(session, keys, replace=True)
    session.rows(SQL["record"], {"polls": as_json([_poll_row(poll) for poll in polls])})
    feedback.record(session, notes)
    return [None] * len(settled)


def _poll_row(poll: Poll) -> dict[str, object]:
    standings_differ = poll.standings != poll.index.standings_seen
    return {
        "id": poll.index.id,
        "error": poll.fault and str(poll.fault),
        "clearings": poll.index.clearings,
        "etag": poll.etag,
        "last_modified": poll.last_modified,
        "node_id": poll.node_id,
        "entry_error": str(poll.entry_faults[0]) if poll.entry_faults else None,
        "standings": {k: list(v) for k, v in poll.standings.items()} if standings_differ else None,
    }


def _store_entries(session: Session, poll: Poll, node_id: str, sightings: list[Sighting]) -> list[Note]:
    about = {"index": poll.index.id, "node_id": node_id}
    session.rows(SQL["lock_node"], about)
    wanted = {"nodes": [node_id, poll.index.node_id], "ids": [each.row_id for each in sightings]}
    rows = {row.id: Row(*row) for row in session.rows(SQL["rows"], about | wanted)}
    revoked = {key_id for key_id, standing in poll.standings.items() if standing.revoked}
    result = triage(sightings, rows, revoked, poll.index.url)

    queue.enqueue(session, SYNC, (Job(each.row_id, node_id) for each in result.accepted), rearm=True)
    queue.enqueue(session, SYNC, (Job(row_id, node_id) for row_id in result.woken))
    _write(session, about, result)
    missing = Fault("missing", "the catalog is no longer listed, and has no tombstone", url=poll.index.url)
    return [Note(node_id, catalog_id, fault) for catalog_id, fault in result.remarks] + [
        Note(row.node_id, from_column(row.catalog_id), missing)
        for row in result.unlisted
        if row.has_entry and not row.tombstone and not row.listed_elsewhere
    ]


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
    restated = [
        {
            "id": each.row_id,
            "catalog_id": to_column(each.catalog_id),
            "refusal": refusal and str(refusal),
            "refusal_code": refusal and refusal.code,
            "refusal_parks": bool(refusal and refusal.code in UNAUTHENTICATED),
        }
        for each, refusal in result.restated
    ]
    for name, entries in (("accept", accepted), ("restate", restated)):
        if entries:
            session.rows(SQL[name], {**about, "entries": as_json(entries)})
    if result.read_again:
        session.rows(SQL["read_again"], {"ids": result.read_again})
    if result.unlisted:
        unlist(session, str(about["index"]), [row.id for row in result.unlisted])
