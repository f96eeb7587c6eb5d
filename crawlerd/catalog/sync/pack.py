"""Turns a step into requests that do no harm, reading as little of the stored content as it can."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from crawlerd.blobs import Blobs
from crawlerd.catalog.archive import items, revisions
from crawlerd.catalog.archive.derive import Whole
from crawlerd.catalog.clients.memory import Reservation
from crawlerd.catalog.formats import delta
from crawlerd.catalog.formats.content import indexed_types, provider_id
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.revision import Revision
from crawlerd.catalog.push import footprint, footprints, harm, lint, messages, screening
from crawlerd.catalog.push.delivery import Method, Parcel
from crawlerd.catalog.push.footprint import Footprint
from crawlerd.catalog.push.messages import Message, Presentation, PushIdentity
from crawlerd.catalog.push.screening import Neighbours, Screened, Seller
from crawlerd.catalog.sync.steps import Deactivate, Push, Reactivate, Sending, Wipe
from crawlerd.catalog.sync.sync_state import SyncState
from crawlerd.db.database import Database


class Shipment(NamedTuple):
    method: Method
    parcel: Parcel | None
    messages: list[Message]
    types: frozenset[str] = frozenset()
    """The @types of the resources that it carries."""
    footprint: Footprint | None = None


@dataclass
class InMemory:
    """The one whole catalog that a sync holds at a time, under its reservation."""

    memory: Reservation
    revision: Revision | None = None
    whole: Whole | None = None


class Packer:
    def __init__(
        self, database: Database, blobs: Blobs, sender: PushIdentity, trusted_nodes: Collection[str]
    ) -> None:
        self._database = database
        self._blobs = blobs
        self._sender = sender
        self._trusted_nodes = trusted_nodes

    def pack(self, step: Sending, state: SyncState, held: InMemory) -> Shipment:
        """Returns the requests for one step, or raises the Fault that says why its revision cannot be sent."""
        node_id = state.facts.node_id
        match step:
            case Push():
                shipment = self._merge(step, state, held) or self._full(step, state, held)
                # Parsed JSON is large, and slow to free once it has left the processor's cache.
                held.whole = None
                return shipment
            case Deactivate(presentation=shown, empties=True):
                return Shipment(
                    Method.FLAG, Parcel(None, shown), messages.wipe(step.id, node_id, shown.catalog_type)
                )
            case Deactivate(presentation=shown):
                hide = messages.hide(step.id, node_id, shown.catalog_type)
                return Shipment(Method.FLAG, Parcel(None, shown), [hide])
            case Reactivate(presentation=shown, inherited=inherited):
                undo = messages.undo_hide(shown, inherited.descriptor, inherited.provider)
                return Shipment(Method.FLAG, Parcel(None, shown), [undo])
            case Wipe():
                last_shown = state.facts.delivery(step.id).presentation
                catalog_type = last_shown.catalog_type if last_shown else "REGULAR"
                return Shipment(Method.WIPE, None, messages.wipe(step.id, node_id, catalog_type))

    def _merge(self, step: Push, state: SyncState, held: InMemory) -> Shipment | None:
        """Packs the step as one MERGE, or returns None if it needs a FULL.

        Edits that a MERGE can express name only the catalog's own resources, so they need no screening.
        """
        if step.merge_base is None:
            return None
        state.save_revision()
        edits = revisions.edits_since(self._database, step.merge_base, step.revision)
        if edits is None:
            return None
        excerpt = items.excerpt(self._database, step.revision, edits)
        source = excerpt.catalog if excerpt else self._whole(step.revision, held).content
        rewritten = _checked(delta.neighbourhood(source, edits), step.presentation)
        message = messages.merge_push(rewritten, step.revision.size, step.presentation, self._sender)
        if message is None:
            return None
        seller = self._seller(step.presentation)
        added = footprint.of_merge(step.revision, seller, rewritten) if edits.adds else None
        return Shipment(Method.MERGE, step.parcel, [message], frozenset(indexed_types(rewritten)), added)

    def _full(self, step: Push, state: SyncState, held: InMemory) -> Shipment:
        signed, text = self._whole(step.revision, held)
        shown = step.presentation
        seller, delivery = self._seller(shown), state.facts.delivery(step.id)
        found = screening.survey(_checked(signed, shown), shown.is_active)
        neighbours = footprints.neighbours(self._database, step.id, seller, found)
        sent = screening.screen(found, seller, neighbours)
        known_text = text if sent.catalog is signed else b""
        requests = messages.full_push(sent.catalog, shown, self._sender, delivery.types, known_text)
        if not found.is_active and delivery.presentation and lint.schema_violations(sent.catalog):
            # Discovery may acknowledge this and then discard it, which would leave older offers on sale.
            requests = messages.led_by(messages.wipe(step.id, shown.node_id, shown.catalog_type), requests)
        elif step.hides_first:
            requests = messages.led_by([messages.hide(step.id, shown.node_id, shown.catalog_type)], requests)
        _tell(state, sent, neighbours)
        left = footprint.of_full(step.revision, seller, found, neighbours, sent)
        return Shipment(Method.FULL, step.parcel, requests, frozenset(indexed_types(signed)), left)

    def _seller(self, shown: Presentation) -> Seller:
        return Seller(shown.node_id, shown.catalog_type == "MASTER", shown.node_id in self._trusted_nodes)

    def _whole(self, revision: Revision, held: InMemory) -> Whole:
        if held.whole is None or held.revision != revision:
            held.whole = None
            held.memory.resize(revision.chain.bytes)
            held.revision = revision
            held.whole = Whole(revisions.content(self._database, self._blobs, revision))
        return held.whole


def _checked(catalog: Json, shown: Presentation) -> Json:
    return harm.check(catalog, shown.discovery_id, keeps_own_flag=shown.is_active is None)


def _tell(state: SyncState, sent: Screened, neighbours: Neighbours) -> None:
    """Warns the seller of what was left out, and both sides of a provider id that they share."""
    state.warnings += sent.warnings
    if sent.wide_offers == "none":
        return
    shared = screening.provider_shared(provider_id(sent.catalog))
    if sent.wide_offers == "withheld" and neighbours.provider_owner:
        state.tell(neighbours.provider_owner, shared)
    elif neighbours.provider_users:
        for node_id in (state.facts.node_id, *neighbours.provider_users):
            state.tell(node_id, shared)
