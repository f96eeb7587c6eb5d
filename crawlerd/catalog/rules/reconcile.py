"""The steps that make Discovery match a catalog's stored state. No I/O."""

from collections.abc import Callable, Mapping

from crawlerd.catalog.rules import lint, messages, scope
from crawlerd.catalog.rules.content import indexed_types
from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.catalog.rules.messages import Envelope, Message, Presentation, Sender
from crawlerd.catalog.rules.state import CatalogState, Claim, Copy, Resolved, Step, imported_revision


def holders(rivals: Mapping[str, Claim]) -> dict[str, str]:
    return {identifier: claim.node_id for identifier, claim in rivals.items() if claim.held}


def delivered(state: CatalogState) -> Presentation | None:
    """How Discovery shows the catalog, or may."""
    return next((claim.presentation for claim in state.claims.values() if claim.presentation), None)


def placement(state: CatalogState) -> scope.Placement:
    if state.evicted:
        return scope.Placement(None, freeze(state))
    claimed, standing = state.entry.network_ids, state.standings.get(state.key_id)
    if not state.listed and (told := delivered(state)):
        # Absence never deletes: a dropped publisher keeps the networks it had until it is hidden.
        placed = scope.place(claimed, state.networks, (), told.visible_to)
    else:
        placed = scope.place(
            claimed, state.networks, state.unlisted_in, standing.memberships if standing else None
        )
    if placed.visible_to is not None and not scope.is_open(
        state.node_id, state.catalog_id, holders(state.rivals)
    ):
        return scope.Placement(None, scope.conflict(state.catalog_id))
    return placed


def freeze(state: CatalogState) -> Fault | None:
    """Why the catalog must be hidden and take no new content, if it must."""
    if state.block_reason is not None:
        return scope.blocked(state.block_reason)
    if state.key_id in state.revoked_keys:
        return Fault("revoked_key", f"key {state.key_id} is revoked or suspended, so the catalog is hidden")
    if state.is_imported and state.refusal_code == "revoked_key":
        return Fault("revoked_key", "its entry's key is revoked or suspended, so the catalog is hidden")
    return None


def is_hidden(state: CatalogState, copy: Copy) -> bool:
    return state.lapsed or freeze(state) is not None or not state.revoked_keys.isdisjoint(copy.key_ids)


def target_id(state: CatalogState, copy: Copy, rivals: Mapping[str, Claim]) -> str:
    under_entry_id, under_inner_id = state.claims.get(state.catalog_id), state.claims.get(copy.inner_id)
    if (
        under_entry_id
        and under_entry_id.presentation
        and not (under_inner_id and under_inner_id.held)
        and state.copy
        and state.copy.inner_id == copy.inner_id
    ):
        return state.catalog_id  # buyers know it by this id now, even if the inner one has come free
    return scope.discovery_id(state.node_id, state.catalog_id, copy.inner_id, holders(rivals))


def presentation(state: CatalogState, copy: Copy, target: str, visible_to: tuple[str, ...]) -> Presentation:
    entry, standing = state.entry, state.standings.get(state.key_id)
    is_active = False if is_hidden(state, copy) else entry.is_active
    node_uri = standing.url if standing else ""
    return Presentation(
        target, state.node_id, node_uri, is_active, entry.catalog_type, visible_to, entry.schema_types
    )


def is_current(claim: Claim | None, shown: Presentation, copy: Copy | None) -> bool:
    """Whether Discovery is known to hold exactly this copy, shown in this way."""
    if claim is None or copy is None or not claim.held or claim.pushing or claim.confirm_due:
        return False
    return (claim.presentation, claim.revision) == (shown, copy.revision)


def _was_pushed_before_import(claim: Claim, state: CatalogState, shown: Presentation) -> bool:
    """The Go crawler loses a pause that only the entry states, and keeps networks that are only claimed."""
    same = claim.revision == imported_revision(state.entry.version, state.entry.content_version)
    as_it_pushed = shown.is_active is not False and set(state.entry.network_ids) <= set(shown.visible_to)
    return same and as_it_pushed and claim.confirm_at is None


def push_step(
    state: CatalogState,
    copy: Copy,
    source: Resolved | Callable[[], Json],
    shown: Presentation,
    before: Claim | None,
    sender: Sender,
) -> Step:
    content = source.content if isinstance(source, Resolved) else source()
    parts: list[Message] | None = None
    if before and before.catalog == state.id and _was_pushed_before_import(before, state, shown):
        parts = []
    elif (
        isinstance(source, Resolved)
        and source.previous is not None
        and before is not None
        and before.confirm_at is None
        and is_current(state.claims.get(shown.discovery_id), shown, state.copy)
    ):
        parts = messages.merge_push(source.previous, content, copy.size, shown, sender)
    if parts is None:
        text = source.new.text if isinstance(source, Resolved) else b""
        parts = messages.full_push(content, shown, sender, before.types if before else (), text)
    # Discovery may acknowledge the content and then discard it, so hiding must not depend on the content.
    if is_hidden(state, copy) or (shown.is_active is False and lint.schema_violations(content)):
        parts = _hide_all(state) + parts
    types = frozenset(indexed_types(content))
    return Step(
        shown.discovery_id, parts, True, before, shown, Envelope.of(content, shown), types, copy.revision
    )


def _hide_all(state: CatalogState) -> list[Message]:
    envelope = Envelope.plain(state.node_id, state.entry.catalog_type)
    return [messages.hide(claim.id, envelope) for claim in state.claims.values() if claim.presentation]


def after_refusal(state: CatalogState, step: Step, sent: list[Message]) -> list[Message]:
    """Discovery refused new content. What it still holds must be as active, or as inactive, as it should be."""
    if step.presentation is None:
        return []
    if step.presentation.is_active is False:
        return [] if sent else _hide_all(state)
    earlier = step.before.envelope if step.before and step.before.catalog == state.id else None
    if (
        [each.purpose for each in sent] == ["hide"]
        and earlier
        and earlier.is_active
        and state.shown == "live"
    ):
        return [messages.undo_hide(step.presentation, earlier)]
    return []


def name_steps(state: CatalogState, target: str) -> list[Step]:
    """The entry's own id is claimed too, and whatever was pushed under another id is wiped."""
    steps = wipe_steps(state, keep=(target, state.catalog_id), spare=target)
    own = state.claims.get(state.catalog_id)
    if target != state.catalog_id and not (own and own.held) and all(s.id != state.catalog_id for s in steps):
        steps.append(Step(state.catalog_id, [], True, own or state.rivals.get(state.catalog_id)))
    return steps


def wipe_steps(state: CatalogState, keep: tuple[str, ...] = (), spare: str | None = None) -> list[Step]:
    steps = []
    for claim in state.claims.values():
        if claim.id == spare:
            continue
        if claim.envelope and (claim.presentation or claim.pushing or claim.confirm_due):
            steps.append(Step(claim.id, messages.wipe(claim.id, claim.envelope), claim.id in keep, claim))
        elif claim.held and claim.id not in keep:
            steps.append(Step(claim.id, [], False, claim))
    return steps


def retire_steps(state: CatalogState) -> list[Step]:
    """A tombstone also ends a squatter's use of the id. Raises if the id is another's to retire."""
    steps = wipe_steps(state)
    rival = state.rivals.get(state.catalog_id)
    if rival is None or not rival.held or state.shown == "retired":
        return steps
    if scope.is_open(state.node_id, state.catalog_id, holders(state.rivals)):
        return [
            *steps,
            Step(rival.id, messages.wipe(rival.id, rival.envelope) if rival.envelope else [], False, rival),
        ]
    if steps or rival.node_id == state.node_id:
        return steps
    raise scope.conflict(state.catalog_id)


def hide_steps(state: CatalogState) -> list[Step]:
    """Hides what Discovery holds without sending any content, if the catalog must not be on sale."""
    if not (
        state.lapsed
        or freeze(state)
        or state.entry.is_active is False
        or (state.copy and is_hidden(state, state.copy))
    ):
        return []
    return [
        Step(
            c.id,
            [messages.hide(c.id, c.envelope)],
            True,
            c,
            c.presentation._replace(is_active=False),
            types=c.types,
        )
        for c in state.claims.values()
        if c.envelope and c.presentation
    ]
