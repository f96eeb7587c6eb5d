"""Turns a step into requests, reading as little of the stored content as it can."""

from dataclasses import dataclass
from typing import NamedTuple

from crawlerd.blobs import Blobs
from crawlerd.catalog.books import Books
from crawlerd.catalog.memory import Reservation
from crawlerd.catalog.rules import delta, lint, messages
from crawlerd.catalog.rules.content import indexed_types
from crawlerd.catalog.rules.delivery import Delivery, Method, Parcel
from crawlerd.catalog.rules.derive import Whole
from crawlerd.catalog.rules.messages import Message, Sender
from crawlerd.catalog.rules.revision import Revision
from crawlerd.catalog.rules.steps import Deactivate, Push, Reactivate, Sending, Wipe
from crawlerd.catalog.store import items, revisions
from crawlerd.db.database import Database


class Shipment(NamedTuple):
    method: Method
    parcel: Parcel | None
    messages: list[Message]
    types: frozenset[str] = frozenset()
    """The @types of the resources that it carries."""


@dataclass
class InMemory:
    """The one whole catalog that a sync holds at a time, under its reservation."""

    memory: Reservation
    revision: Revision | None = None
    whole: Whole | None = None


class Packer:
    def __init__(self, database: Database, blobs: Blobs, sender: Sender) -> None:
        self._database = database
        self._blobs = blobs
        self._sender = sender

    def pack(self, step: Sending, books: Books, held: InMemory) -> Shipment:
        """Raises the Fault that says why a revision cannot be sent."""
        node_id, delivery = books.facts.node_id, books.facts.delivery(step.id)
        match step:
            case Push():
                shipment = self._merge(step, books, held) or self._full(step, delivery, held)
                held.whole = (
                    None  # parsed JSON is large, and slow to free once it has left the processor's cache
                )
                return shipment
            case Deactivate(presentation=shown):
                hide = messages.hide(step.id, node_id, shown.catalog_type)
                return Shipment(Method.FLAG, Parcel(None, shown), [hide])
            case Reactivate(presentation=shown, inherited=inherited):
                undo = messages.undo_hide(shown, inherited.descriptor, inherited.provider)
                return Shipment(Method.FLAG, Parcel(None, shown), [undo])
            case Wipe():
                catalog_type = delivery.presentation.catalog_type if delivery.presentation else "REGULAR"
                return Shipment(Method.WIPE, None, messages.wipe(step.id, node_id, catalog_type))

    def _merge(self, step: Push, books: Books, held: InMemory) -> Shipment | None:
        if step.merge_base is None:
            return None
        books.save_revision()
        edits = revisions.edits_since(self._database, step.merge_base, step.revision)
        if edits is None:
            return None
        excerpt = items.excerpt(self._database, step.revision, edits)
        source = excerpt.catalog if excerpt else self._whole(step.revision, held).content
        rewritten = delta.neighbourhood(source, edits)
        message = messages.merge_push(rewritten, step.revision.size, step.presentation, self._sender)
        if message is None:
            return None
        return Shipment(Method.MERGE, step.parcel, [message], frozenset(indexed_types(rewritten)))

    def _full(self, step: Push, delivery: Delivery, held: InMemory) -> Shipment:
        content, text = self._whole(step.revision, held)
        shown = step.presentation
        requests = messages.full_push(content, shown, self._sender, delivery.types, text)
        # A pause must hold even if Discovery acknowledges the content and then discards it.
        may_be_discarded = (
            shown.is_active is False and delivery.presentation and lint.schema_violations(content)
        )
        if (step.hides_first or may_be_discarded) and requests[0].purpose != "hide":
            requests.insert(0, messages.hide(step.id, shown.node_id, shown.catalog_type))
        return Shipment(Method.FULL, step.parcel, requests, frozenset(indexed_types(content)))

    def _whole(self, revision: Revision, held: InMemory) -> Whole:
        if held.whole is None or held.revision != revision:
            held.whole = None
            held.memory.resize(revision.chain.bytes)
            held.revision, held.whole = (
                revision,
                Whole(revisions.content(self._database, self._blobs, revision)),
            )
        return held.whole
