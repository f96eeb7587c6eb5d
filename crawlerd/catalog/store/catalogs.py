"""What a sync reads and writes. Every write but a confirmation checks the lease's token."""

import zlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import orjson

from crawlerd.catalog.rules import jsonio
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.catalog.rules.keys import Standing
from crawlerd.catalog.rules.messages import Envelope, Presentation
from crawlerd.catalog.rules.state import CatalogState, Claim, Copy, NewCopy, Step, Sync
from crawlerd.catalog.rules.wire import read_entry
from crawlerd.catalog.store import SYNC, feedback
from crawlerd.catalog.store.feedback import Note
from crawlerd.catalog.store.indexes import read_standings, save_keys
from crawlerd.db import queue
from crawlerd.db.batch import Batched, batched_transaction
from crawlerd.db.database import Database, Session
from crawlerd.db.queue import Job, Lease, LeaseLost, Verdict
from crawlerd.db.sql import Statements, as_json, from_column, to_column

SQL = Statements(__file__)


class Overtaken(Exception):
    """Another catalog took an id, or the copy was replaced, after this sync read the state. Start again."""


class _Start(NamedTuple):
    lease: Lease
    sync: Sync
    new: NewCopy | None
    compressed: bytes


def unpack(stored: bytes) -> Json:
    content: Json = jsonio.parse(zlib.decompress(stored))
    return content


class CatalogStore:
    def __init__(self, database: Database, confirm_after: float) -> None:
        self._database = database
        self._confirm_after = {"confirm_after": float(confirm_after)}
        self.load = Batched(self._load)
        self._start = batched_transaction(database, self._start_all)
        self._settle = batched_transaction(database, self._settle_all)

    def content(self, state: CatalogState, copy: Copy) -> Json:
        for row in self._database.rows(SQL["content"], {"id": state.id, "revision": copy.revision}):
            return unpack(row.content)
        raise Overtaken

    def rival(self, state: CatalogState, identifier: str) -> Claim | None:
        wanted = {"id": to_column(identifier), "catalog": state.id, "node_id": state.node_id}
        return next((_claim(row.claim) for row in self._database.rows(SQL["rival"], wanted)), None)

    def start(self, lease: Lease, sync: Sync, new: NewCopy | None) -> None:
        """Stores the copy, takes the claims and notes that a push is under way, all or nothing."""
        compressed = zlib.compress(new.text, 1) if new else b""
        if not self._start(_Start(lease, sync, new, compressed)):
            raise LeaseLost

    def settle(self, lease: Lease, verdict: Verdict, sync: Sync | None) -> bool:
        return self._settle((lease, verdict, sync))

    def _load(self, ids: Sequence[str]) -> list[CatalogState | None]:
        found = {row.id: row for row in self._database.rows(SQL["load"], {"ids": list(ids)})}
        return [_state(found[each]) if each in found else None for each in ids]

    def _start_all(self, session: Session, starts: Sequence[_Start]) -> list[bool]:
        held = queue.hold(session, [each.lease for each in starts])
        live = [each for each in starts if each.lease.token in held]
        steps = [(each.sync.state, step) for each in live for step in each.sync.steps]
        claims = [_claim_row(state, step) for state, step in steps]
        if len({claim["id"] for claim in claims}) < len(claims):
            raise Overtaken
        if len(session.rows(SQL["claim"], {"claims": as_json(claims), **self._confirm_after})) < len(claims):
            raise Overtaken
        losers = [
            s.before for state, s in steps if s.before and s.before.held and s.before.catalog != state.id
        ]
        queue.enqueue(session, SYNC, (Job(claim.catalog, claim.node_id) for claim in losers))

        if fresh := [(each.sync.state, each.new, each.compressed) for each in live if each.new]:
            copies = [
                {**new.copy._asdict(), "catalog": state.id, "inner_id": to_column(new.copy.inner_id)}
                for state, new, _ in fresh
            ]
            session.rows(
                SQL["save_copies"], {"copies": as_json(copies), "contents": [c for _, _, c in fresh]}
            )
            keys = {
                (state.node_id, key_id): Standing.of(key)
                for state, new, _ in fresh
                for key_id, key in new.keys.items()
                if key_id not in state.standings
            }
            save_keys(session, keys, replace=False)
        return [each.lease.token in held for each in starts]

    def _settle_all(
        self, session: Session, settled: Sequence[tuple[Lease, Verdict, Sync | None]]
    ) -> list[bool]:
        held = queue.settle(session, [(lease, verdict) for lease, verdict, _ in settled])
        steps, doubtful, results, notes = [], [], [], []
        for lease, verdict, sync in settled:
            if sync is None:
                continue
            in_doubt = ("unknown",) if lease.token in held else ("failed", "unknown", "done")
            doubtful += [
                {"id": to_column(s.id), "types": list(s.types)}
                for s in sync.steps
                if s.messages and s.progress in in_doubt
            ]
            if lease.token in held:
                steps += [_step_row(sync.state, step) for step in sync.steps]
                if _is_news(sync) and (verdict.fate != "later" or sync.fault):
                    results.append(_result_row(sync))
                faults = filter(None, (sync.fault, *sync.warnings))
                notes += [Note(sync.state.node_id, sync.state.catalog_id, fault) for fault in faults]
        if steps:
            session.rows(SQL["settle_claims"], {"steps": as_json(steps)})
        if freed := [step["id"] for step in steps if step["done"] and not step["keeps_claim"]]:
            waiting = session.rows(SQL["waiting_for"], {"ids": freed})
            queue.enqueue(session, SYNC, (Job(*row) for row in waiting), rearm=True)
        if doubtful:
            session.rows(SQL["confirm_later"], {"steps": as_json(doubtful), **self._confirm_after})
        if results:
            session.rows(SQL["settle_catalogs"], {"syncs": as_json(results)})
        feedback.record(session, notes)
        return [lease.token in held for lease, _, _ in settled]


def _is_news(sync: Sync) -> bool:
    state = sync.state
    moved = sync.shown != state.shown or (sync.applied and not state.entry_synced)
    return moved or state.has_error or sync.outcome != "unchanged"


def _state(row: Any) -> CatalogState:
    copy = Copy(*row.copy) if row.copy else None
    catalog_id = from_column(row.catalog_id)
    return CatalogState(
        id=row.id,
        node_id=row.node_id,
        catalog_id=catalog_id,
        entry=read_entry(orjson.loads(row.entry)),
        entry_text=row.entry,
        entry_hash=row.entry_hash,
        key_id=row.key_id,
        tombstone=row.tombstone,
        entry_synced=row.entry_synced,
        shown=row.state,
        has_error=row.has_error,
        refusal_code=row.refusal_code,
        listed=row.listed,
        lapsed=row.lapsed,
        block_reason=row.block_reason,
        evicted=row.evicted,
        networks=row.networks,
        unlisted_in=row.unlisted_in or [],
        awaits_listing=row.awaits_listing,
        standings=read_standings(row.keys),
        copy=copy and copy._replace(inner_id=from_column(copy.inner_id)),
        claims={claim.id: claim for claim in map(_claim, row.claims or ())},
        rivals={catalog_id: _claim(row.rival)} if row.rival else {},
    )


def _claim(values: list[Any]) -> Claim:
    identifier, catalog, node_id, held, envelope, types, presentation, revision, pushing, confirm_at, due = (
        values
    )
    shown: Any = presentation and [tuple(v) if isinstance(v, list) else v for v in orjson.loads(presentation)]
    return Claim(
        from_column(identifier),
        catalog,
        node_id,
        held,
        envelope and Envelope(*jsonio.parse(envelope.encode())),
        frozenset(types),
        shown and Presentation(*shown),
        revision,
        pushing,
        confirm_at and datetime.fromisoformat(confirm_at),
        due,
    )


def as_text(values: tuple[Any, ...] | None) -> str | None:
    return None if values is None else jsonio.dump(list(values)).decode()


def _claim_row(state: CatalogState, step: Step) -> dict[str, object]:
    return {
        "id": to_column(step.id),
        "catalog": state.id,
        "node_id": state.node_id,
        "pushing": bool(step.messages),
        "envelope": as_text(step.envelope),
        "presentation": as_text(step.presentation),
        "types": list(step.types | (step.before.types if step.before else frozenset())),
    }


def _step_row(state: CatalogState, step: Step) -> dict[str, object]:
    done, before = step.progress == "done", step.before
    return {
        "id": to_column(step.id),
        "catalog": state.id,
        "done": done,
        "wiped": bool(step.messages) and step.presentation is None,
        "keeps_claim": step.keeps_claim,
        "revision": step.revision,
        "envelope": as_text(step.envelope) if done else None,
        "types": list(step.types) if done and step.messages else None,
        "confirms": before.confirm_at if before and before.confirm_due and step.messages else None,
    }


def _result_row(sync: Sync) -> dict[str, object]:
    return {
        "id": sync.state.id,
        "entry_hash": sync.state.entry_hash,
        "entry_version": sync.state.entry.version,
        "applied": sync.applied,
        "retires": sync.retires,
        "copy_entry": sync.state.entry_text if sync.copy_stands else None,
        "state": sync.shown,
        "outcome": sync.outcome,
        "error": sync.fault and str(sync.fault),
        "error_code": sync.fault and sync.fault.code,
    }
