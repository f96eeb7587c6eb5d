"""Turns a step into requests that do no harm, reading as little of the stored content as it can."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from crawlerd.blobs import Blobs
from crawlerd.catalog.archive import items, revisions
from crawlerd.catalog.archive.derive import Whole
from crawlerd.catalog.clients.memory import Reservation
from crawlerd.catalog.formats import delta, schema
from crawlerd.catalog.formats.content import indexed_types, provider_id
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.revision import Revision
from crawlerd.catalog.formats.schema import Violation
from crawlerd.catalog.push import footprint, footprints, harm, messages, screening
from crawlerd.catalog.push.bad_items import Cleaned, blocking, without_bad_items
from crawlerd.catalog.push.delivery import Method, Push, PushContent
from crawlerd.catalog.push.messages import Message, Presentation, PushIdentity
from crawlerd.catalog.push.screening import Neighbours, Screened, Seller
from crawlerd.catalog.schema_file import load_schema
from crawlerd.catalog.sync.steps import Deactivate, Reactivate, SendContent, Sending, Wipe
from crawlerd.catalog.sync.sync_state import SyncState
from crawlerd.config.settings import Settings
from crawlerd.db.database import Database

_REPAIR_THAT_TRIES = 2
"""The second repair follows one that changed nothing, so it finds out whether invalid items are the cause."""


@dataclass
class InMemory:
    """The one whole catalog that a sync holds at a time, under its reservation."""

    memory: Reservation
    revision: Revision | None = None
    whole: Whole | None = None


class Packer:
    def __init__(self, database: Database, blobs: Blobs, sender: PushIdentity, settings: Settings) -> None:
        self._schema = load_schema(settings.catalog_schema)
        self._validates = settings.discovery_validates
        self._database = database
        self._blobs = blobs
        self._sender = sender
        self._trusted_nodes = settings.cross_catalog_offer_nodes

    async def pack(self, step: Sending, state: SyncState, held: InMemory) -> Push:
        """Returns the requests for one step, or raises the Fault that says why its revision cannot be sent."""
        push = await self._pack(step, state, held)
        hides = bool(push.messages) and push.messages[0].purpose == "hide"
        if hides and footprints.is_large(self._database, push.id):
            types = (push.before.types or frozenset()) | push.types
            push.messages[0] = messages.hide_by_full(push.messages[0], state.facts.node_id, types)
        return push

    def removes_resources(self, push: Push) -> bool:
        return push.footprint is not None and footprints.has_other_resources(self._database, push.footprint)

    async def _pack(self, step: Sending, state: SyncState, held: InMemory) -> Push:
        facts, node_id = state.facts, state.facts.node_id
        match step:
            case SendContent():
                try:
                    return await self._merge(step, state, held) or await self._full(step, state, held)
                finally:
                    held.whole = (
                        None  # Parsed JSON is large, and slow to free once it has left the CPU's cache.
                    )
            case Deactivate(presentation=shown, empties=True):
                requests = messages.wipe(step.id, node_id, shown.catalog_type)
            case Deactivate(presentation=shown):
                requests = [messages.hide(step.id, node_id, shown.catalog_type)]
            case Reactivate(presentation=shown, inherited=inherited):
                requests = [messages.undo_hide(shown, inherited.descriptor, inherited.provider)]
            case Wipe():
                last_shown = facts.delivery(step.id).presentation
                catalog_type = last_shown.catalog_type if last_shown else "REGULAR"
                return facts.new_push(
                    step.id, Method.WIPE, None, messages.wipe(step.id, node_id, catalog_type)
                )
        return facts.new_push(step.id, Method.FLAG, PushContent(None, shown), requests)

    async def _merge(self, step: SendContent, state: SyncState, held: InMemory) -> Push | None:
        """Packs the step as one MERGE, or returns None if it needs a FULL.

        Edits that a MERGE can express name only the catalog's own resources, so they need no screening.
        """
        if step.merge_base is None or state.facts.has_left_out:
            return None
        await state.save_revision()
        edits = revisions.edits_since(self._database, step.merge_base, step.revision)
        if edits is None:
            return None
        excerpt = items.excerpt(self._database, step.revision, edits)
        source = excerpt.catalog if excerpt else (await self._whole(step.revision, state, held)).content
        rewritten = _checked(delta.neighbourhood(source, edits), step.presentation)
        violations = self._schema.violations(rewritten)
        if (violations and self._is_validating(state)) or without_bad_items(rewritten, ()).held_back:
            return None
        message = messages.merge_push(
            rewritten, step.revision.size, step.presentation, self._senders(state)[0]
        )
        if message is None:
            return None
        state.warnings += [schema.summary(violations)] if violations else []
        state.has_checked_all = False  # The offers of the whole catalog are screened only for a FULL.
        push = state.facts.new_push(step.id, Method.MERGE, step.content, [message])
        push.types = frozenset(indexed_types(rewritten))
        if len(push.types | (push.before.types or frozenset())) > harm.MAX_TYPES:
            return None
        if edits.adds:
            push.footprint = footprint.of_merge(
                step.id, step.revision, self._seller(step.presentation), rewritten
            )
        return push

    async def _full(self, step: SendContent, state: SyncState, held: InMemory) -> Push:
        signed, text = await self._whole(step.revision, state, held)
        shown = step.presentation
        seller, delivery = self._seller(shown), state.facts.delivery(step.id)
        checked = _checked(signed, shown)
        violations = self._schema.violations(checked)
        cleaned = self._cleaned(checked, violations, state)
        found = screening.survey(cleaned.catalog, shown.is_active)
        neighbours = footprints.neighbours(self._database, step.id, seller, found)
        sent = screening.screen(found, seller, neighbours)
        known_text = text if sent.catalog is signed else b""
        requests = _with_first_that_fits(
            self._senders(state),
            lambda sender: messages.full_push(sent.catalog, shown, sender, delivery.types, known_text),
        )
        if not found.is_active and delivery.presentation and violations:
            # Discovery may acknowledge this and then discard it, which would leave older offers on sale.
            requests = messages.led_by(messages.wipe(step.id, shown.node_id, shown.catalog_type), requests)
        elif step.hides_first:
            requests = messages.led_by([messages.hide(step.id, shown.node_id, shown.catalog_type)], requests)
        _tell(state, sent, neighbours)
        push = state.facts.new_push(step.id, Method.FULL, step.content, requests)
        push.types = frozenset(indexed_types(signed))
        harm.check_types(push.types)
        push.footprint = footprint.of_full(step.id, step.revision, seller, found, neighbours, sent)
        if cleaned.held_back:
            push.footprint = footprint.with_left_out(push.footprint, cleaned)
        if len(requests) > 1 and not messages.fits_one_merge(sent.catalog):
            push.footprint = push.footprint._replace(is_large=True)
        return push

    def _is_validating(self, state: SyncState) -> bool:
        return state.facts.target.validates if self._validates is None else self._validates

    def _cleaned(self, catalog: Json, violations: list[Violation], state: SyncState) -> Cleaned:
        """Invalid items are sent, unless the target is known to discard their catalog, or a repair tries that out."""
        if not violations:
            return without_bad_items(catalog, ())
        state.warnings.append(schema.summary(violations))
        fault = blocking(violations)
        if self._is_validating(state):
            if fault:
                raise fault
            return without_bad_items(catalog, violations)
        is_trial = self._validates is None and state.facts.repairs >= _REPAIR_THAT_TRIES and fault is None
        return without_bad_items(catalog, violations if is_trial else ())

    def _senders(self, state: SyncState) -> list[PushIdentity]:
        """The sender with each size limit to try. After a 413 the target's real limit is not known, only a bound."""
        refused, configured = state.facts.target.refused_bytes, self._sender.max_bytes
        limits = [refused // 2, refused * 7 // 8, refused] if refused else []
        return [
            *(self._sender._replace(max_bytes=each) for each in limits if each < configured),
            self._sender,
        ]

    def _seller(self, shown: Presentation) -> Seller:
        return Seller(shown.node_id, shown.catalog_type == "MASTER", shown.node_id in self._trusted_nodes)

    async def _whole(self, revision: Revision, state: SyncState, held: InMemory) -> Whole:
        if held.whole is None or held.revision != revision:
            held.whole = None
            await state.save_revision()  # The content is read from the stored files.
            await held.memory.resize(revision.chain.bytes)
            held.revision = revision
            held.whole = Whole(revisions.content(self._database, self._blobs, revision))
        return held.whole


def _with_first_that_fits(
    senders: list[PushIdentity], split: Callable[[PushIdentity], list[Message]]
) -> list[Message]:
    for sender in senders[:-1]:
        with suppress(Fault):  # A resource may be too large for these parts, and fit in larger ones.
            return split(sender)
    return split(senders[-1])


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
