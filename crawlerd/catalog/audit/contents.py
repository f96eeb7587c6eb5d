"""Reads from the journal and the archive what Discovery may hold of a delivery, and what it once held."""

from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

import orjson

from crawlerd.blobs import Blobs
from crawlerd.catalog.archive import revisions
from crawlerd.catalog.audit.findings import Subject
from crawlerd.catalog.formats import fold
from crawlerd.catalog.formats.content import Change, Folded, is_provider_wide, provider_id
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.revision import ChainFile
from crawlerd.catalog.push import deliveries
from crawlerd.catalog.push.delivery import Delivery, State
from crawlerd.catalog.push.screening import name_hash
from crawlerd.catalog.sync.steps import Reason
from crawlerd.db.sql import Queryable, Statements, to_column

SQL = Statements(__file__)

_ONLY_CONTENT = (Reason.EDITED, Reason.DOUBTED, Reason.RESTORED, Reason.UNFINISHED)
_FILES_PER_READ = 20


class Recent(NamedTuple):
    """The pushes that may still be in Discovery's queue, and the one before them."""

    revisions: frozenset[int]
    doubt: str | None = None
    """Why a difference from all these revisions would prove nothing."""
    has_parts: bool = False
    """A push had several requests, so Discovery may be in the middle of it."""


def recent(db: Queryable, subject: Subject, since: datetime) -> Recent:
    about = _names(subject) | {"since": since}
    [row] = db.rows(SQL["delivery"], about)
    delivery, numbers = deliveries.read(row.delivery), {subject.revision}
    if not row.was_sent_since and delivery.state in (State.DELIVERED, State.EMPTY):
        return Recent(frozenset(filter(None, numbers)))
    doubt, has_parts, has_earlier = _doubt_of_state(subject, delivery), False, False
    if delivery.pending and delivery.pending.content:
        numbers.add(delivery.pending.content.revision)
        has_parts = delivery.pending.parts > 1
    for push in db.rows(SQL["pushes"], about):
        detail = orjson.loads(push.detail or "{}")
        if (detail.get("id", subject.id), detail.get("target", subject.target)) != (
            subject.id,
            subject.target,
        ):
            continue
        numbers.add(push.revision)
        has_earlier = has_earlier or push.at <= since
        if push.at > since:
            has_parts = has_parts or detail.get("parts", 1) > 1
            if detail.get("reason") not in _ONLY_CONTENT:
                doubt = doubt or f"its last push ({detail.get('reason')}) may still be in Discovery's queue"
    if not has_earlier:
        doubt = doubt or "its first push may still be in Discovery's queue"
    return Recent(frozenset(filter(None, numbers)), doubt, has_parts)


def _doubt_of_state(subject: Subject, now: Delivery) -> str | None:
    shown = {each and each.presentation for each in (subject.delivery.acked, now.acked)}
    if now.pending:
        shown.add(now.pending.content and now.pending.content.presentation)
    if now.state is State.IN_DOUBT or len(shown) > 1:
        return "a push is queued or under way"
    return None


def of_revisions(db: Queryable, catalog: str, numbers: Collection[int]) -> Iterator[Json]:
    """Yields each revision's content, oldest first. They share unchanged items. Raises MissingBlob if one is pruned."""
    chains = revisions.chains(db, catalog, numbers)
    for chain, of_chain in groupby(chains, key=lambda each: each[0]):
        lengths = {length for _, length in of_chain}
        folded = Folded({})
        for length, file in enumerate(revisions.chain_files(db, Blobs(db), catalog, chain, max(lengths)), 1):
            folded = fold.step(folded, fold.read_stored(file))
            if length in lengths:
                yield folded.result()


def ended_offers(db: Queryable, subject: Subject, top_level: Json, offers: Collection[Json]) -> set[str]:
    """Of these offers, which the catalog does not send now, the ids that it once sent and no other catalog sends."""
    about = _names(subject) | {"provider": to_column(provider_id(top_level) or "")}
    [others] = db.rows(SQL["offers_of_others"], about)
    linked, wide = set(others.linked), set(others.wide)
    unexplained = set()
    for offer in offers:
        hashed = name_hash(offer["id"])
        if not (others.has_unrecorded or hashed in wide if is_provider_wide(offer) else hashed in linked):
            unexplained.add(offer["id"])
    ended: set[str] = set()
    files = db.rows(SQL["newest_files"], about) if unexplained else []
    for start in range(0, len(files), _FILES_PER_READ):
        batch = files[start : start + _FILES_PER_READ]
        for file, raw in zip(batch, Blobs(db).get([each.blob for each in batch]), strict=True):
            ended |= unexplained & _offer_ids(fold.read_stored(ChainFile(file.role, "", None, raw)))
        if ended:
            break
    return ended


def _offer_ids(link: fold.Link) -> set[str]:
    if isinstance(link, Change):
        return {*link.lists["offers"].removals, *(each["id"] for each in link.lists["offers"].upserts)}
    return {each["id"] for each in link.get("offers", ())}


def before_last_removal(db: Queryable, subject: Subject, revision: int) -> Json | None:
    """The content from just before the last edit, up to `revision`, that removed a resource."""
    rows = db.rows(SQL["last_removal"], _names(subject) | {"revision": revision})
    return next(of_revisions(db, subject.delivery.catalog, [rows[0].revision - 1]), None) if rows else None


def _names(subject: Subject) -> dict[str, object]:
    return {
        "id": to_column(subject.id),
        "target": subject.target,
        "catalog": subject.delivery.catalog,
        "node_id": subject.node_id,
        "catalog_id": to_column(subject.catalog_id),
    }
