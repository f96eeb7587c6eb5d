"""The steps that take a catalog's deliveries to its goal. Which bytes a step sends is decided later."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from crawlerd.catalog.archive.excerpts import SMALLEST_ITEMISED
from crawlerd.catalog.formats import scope
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.revision import Revision, SignedEntry
from crawlerd.catalog.push.delivery import CatalogState, Delivery, Inherited, PushContent, State
from crawlerd.catalog.push.messages import Presentation
from crawlerd.catalog.sync.facts import Facts
from crawlerd.catalog.sync.goal import Hide, OffSaleCause, Retire, Show, Withdraw, for_revision


class Reason(StrEnum):
    """Why a request is sent. A hiding or a withdrawal gives an OffSaleCause instead."""

    FIRST = "new to this Discovery"
    EDITED = "a new revision"
    UNBLOCKED = "unblocked"
    UNHIDDEN = "no longer hidden"
    RESUMED = "resumed by its publisher"
    NEW_NETWORKS = "its networks changed"
    NEW_DETAILS = "its entry, or its publisher's URL, changed"
    PAUSED = "paused by its publisher"
    REPAIRED = "repaired after an audit"
    DOUBTED = "sent again after a resync, an unanswered request or another catalog's push"
    UNFINISHED = "an earlier push did not finish"
    RESTORED = "back to the last good revision"
    MOVED = "no longer under this id"
    RETIRED = "retired"


@dataclass(frozen=True)
class SendContent:
    id: str
    reason: Reason | OffSaleCause
    revision: Revision
    presentation: Presentation
    merge_base: int | None
    """The acknowledged revision, if a MERGE of the edits since then may do."""
    hides_first: bool
    """Whether a plain hiding goes first, since Discovery may acknowledge content and then discard it."""

    @property
    def content(self) -> PushContent:
        return PushContent(self.revision.number, self.presentation)


@dataclass(frozen=True)
class Adopt:
    """The Go crawler pushed exactly this, so nothing is sent."""

    id: str
    content: PushContent


@dataclass(frozen=True)
class Deactivate:
    id: str
    reason: Reason | OffSaleCause
    presentation: Presentation
    empties: bool = False


@dataclass(frozen=True)
class Reactivate:
    """Undoes the hiding that a refused push began with, where there is no revision to push instead."""

    id: str
    reason: Reason
    presentation: Presentation
    inherited: Inherited


@dataclass(frozen=True)
class Wipe:
    id: str
    reason: Reason | OffSaleCause


Sending = SendContent | Deactivate | Reactivate | Wipe
Step = Sending | Adopt


class Plan(NamedTuple):
    steps: list[Step]
    keeps: frozenset[str]
    """The ids that the catalog holds afterwards. It gives up all others."""
    shown: CatalogState
    warning: Fault | None = None
    notice: Fault | None = None
    """Why the revision is hidden though the goal was to show it."""

    def is_shown_after(self, position: int) -> bool:
        """Whether this step decides what buyers see. Wiping an id that the catalog no longer uses does not."""
        if not isinstance(self.steps[position], Wipe):
            return True
        is_last = position == len(self.steps) - 1
        return is_last and not self.keeps


def plan(facts: Facts, goal: Show | Hide | Withdraw | Retire, revision: Revision | None) -> Plan:
    """Returns the steps that reach the goal with this revision. Raises IdConflict if its id is another's."""
    if isinstance(goal, Retire):
        return Plan(_retire(facts), frozenset(), "retired")
    if isinstance(goal, Withdraw):
        return _withdraw(facts, goal.cause)
    refined = for_revision(facts, goal, revision or facts.acknowledged or facts.newest)
    if not facts.was_shown and isinstance(refined, Hide):
        planned = _withdraw(facts, refined.cause)
    elif revision:
        planned = _with_content(facts, refined, revision)
    elif facts.was_shown:
        planned = _without_content(facts, refined)
    else:
        planned = _withdraw(facts, Reason.MOVED)
    if refined is goal:
        return planned
    return planned._replace(notice=refined.notice)


def _withdraw(facts: Facts, reason: Reason | OffSaleCause) -> Plan:
    shown: CatalogState = "new" if facts.shown == "new" else "withdrawn"
    return Plan(_wipes(facts, list(facts.claims), reason), frozenset(), shown)


def _wipes(facts: Facts, identifiers: list[str], reason: Reason | OffSaleCause) -> list[Step]:
    return [Wipe(each, reason) for each in identifiers if facts.delivery(each).state is not State.EMPTY]


def unrecorded_ids(facts: Facts) -> list[str]:
    """The ids that a catalog may have been pushed under after the backup from which the database was restored."""
    if not facts.target.may_hold_unknown or facts.claims or facts.shown == "retired":
        return []
    # The files are gone, but their inner id is usually the entry's, with or without the publisher's prefix.
    names = dict.fromkeys([facts.catalog_id, facts.catalog_id.removeprefix(f"{facts.node_id}/")])
    return [each for each in names if each and ("/" not in each or scope.is_rightful(facts.node_id, each))]


def _retire(facts: Facts) -> list[Step]:
    """The wipes for a tombstone: of the catalog's own ids, and of its entry's id if another publisher took that."""
    steps = _wipes(facts, list(facts.claims), Reason.RETIRED)
    holder = facts.holders.get(facts.catalog_id)
    if holder is None or facts.shown == "retired":
        return [
            *steps,
            *(Wipe(each, Reason.RETIRED) for each in unrecorded_ids(facts) if each not in facts.holders),
        ]
    if scope.is_open(facts.node_id, facts.catalog_id, facts.holders):
        return [*steps, Wipe(facts.catalog_id, Reason.RETIRED)]
    if steps or holder == facts.node_id or any(claim.held for claim in facts.claims.values()):
        return steps
    raise scope.IdConflict(facts.catalog_id)


def _with_content(facts: Facts, goal: Show | Hide, revision: Revision) -> Plan:
    identifier = _id_in_discovery(facts, revision)
    presentation = _presentation(facts, goal, revision, identifier)
    content, delivery = PushContent(revision.number, presentation), facts.delivery(identifier)
    steps: list[Step] = []
    if _go_crawler_pushed(delivery, revision, presentation):
        steps.append(Adopt(identifier, content))
    elif not delivery.holds(content):
        steps.append(_push(facts, goal, revision, presentation))
    # The entry's own id is held too, and whatever was pushed under any other id is wiped.
    other_ids = sorted({facts.catalog_id, *facts.claims} - {identifier})
    steps += _wipes(facts, other_ids, Reason.MOVED)
    warning = None
    if identifier != revision.inner_id:
        warning = scope.replaced(revision.inner_id, identifier)
    keeps = frozenset({identifier, facts.catalog_id})
    return Plan(steps, keeps, _shown(goal, presentation.is_active), warning)


def _push(facts: Facts, goal: Show | Hide, revision: Revision, presentation: Presentation) -> SendContent:
    identifier = presentation.discovery_id
    content, delivery = PushContent(revision.number, presentation), facts.delivery(identifier)
    merge_base = delivery.merge_base(content) if revision.size >= SMALLEST_ITEMISED else None
    if isinstance(goal, Hide):
        hides_first = delivery.state is not State.EMPTY
        return SendContent(identifier, goal.cause, revision, presentation, merge_base, hides_first)
    reason = _reason(facts, delivery, content)
    return SendContent(identifier, reason, revision, presentation, merge_base, hides_first=False)


def _without_content(facts: Facts, goal: Show | Hide) -> Plan:
    """Makes what Discovery holds as active, or as inactive, as it should be."""
    held = frozenset(claim.id for claim in facts.claims.values() if claim.held)
    if isinstance(goal, Hide):
        # Provider-wide offers outlast a hiding. A block takes them too, if a revision can bring them back.
        empties = goal.cause is OffSaleCause.BLOCKED and facts.newest is not None
        return Plan(_deactivations(facts, held, goal.cause, empties=empties), held, "hidden")
    if facts.is_paused:
        return Plan(_deactivations(facts, held, Reason.PAUSED, empties=False), held, "paused")
    return Plan(_reactivations(facts, held), held, facts.shown)


def _deactivations(
    facts: Facts, held: frozenset[str], reason: Reason | OffSaleCause, *, empties: bool
) -> list[Step]:
    steps: list[Step] = []
    for identifier in sorted(held):
        delivery = facts.delivery(identifier)
        presentation = delivery.presentation
        if presentation is None:
            continue
        is_known_inactive = delivery.state is State.DELIVERED and presentation.is_active is False
        if not is_known_inactive:
            steps.append(Deactivate(identifier, reason, presentation._replace(is_active=False), empties))
    return steps


def _reactivations(facts: Facts, held: frozenset[str]) -> list[Step]:
    steps: list[Step] = []
    for identifier in sorted(held):
        delivery = facts.delivery(identifier)
        if delivery.presentation and delivery.inherited and _was_hidden_by_refused_push(facts, delivery):
            steps.append(Reactivate(identifier, Reason.RESTORED, delivery.presentation, delivery.inherited))
    return steps


def _was_hidden_by_refused_push(facts: Facts, delivery: Delivery) -> bool:
    was_on_sale = facts.shown == "live" and delivery.inherited is not None and delivery.inherited.is_active
    return was_on_sale and delivery.pending is not None and not facts.restored


def _shown(goal: Show | Hide, is_active: bool | None) -> CatalogState:
    if isinstance(goal, Hide):
        return "hidden"
    return "paused" if is_active is False else "live"


def _id_in_discovery(facts: Facts, revision: Revision) -> str:
    if _is_known_by_entry_id(facts, revision):
        return facts.catalog_id
    return scope.discovery_id(facts.node_id, facts.catalog_id, revision.inner_id, facts.holders)


def _is_known_by_entry_id(facts: Facts, revision: Revision) -> bool:
    """A catalog whose inner id was taken stays under its entry's id, even if the inner id is released later."""
    if facts.acknowledged is None or facts.acknowledged.inner_id != revision.inner_id:
        return False
    held = {claim.id for claim in facts.claims.values() if claim.held}
    uses_entry_id = facts.catalog_id in held and revision.inner_id not in held
    return uses_entry_id and scope.may_give_way(facts.node_id, facts.catalog_id, revision.inner_id)


def _presentation(facts: Facts, goal: Show | Hide, revision: Revision, identifier: str) -> Presentation:
    """The newest entry says whether the catalog is active. The revision's own entry describes its content."""
    newest_entry = facts.source.entry if isinstance(facts.source, SignedEntry) else revision.entry
    entry = newest_entry if facts.is_of_entry(revision) else revision.entry
    return Presentation(
        discovery_id=identifier,
        node_id=facts.node_id,
        node_uri=facts.key_status.url if facts.key_status else "",
        is_active=False if isinstance(goal, Hide) else newest_entry.is_active,
        catalog_type=entry.catalog_type,
        visible_to=goal.visible_to,
        schema_types=entry.schema_types,
    )


def _go_crawler_pushed(delivery: Delivery, revision: Revision, presentation: Presentation) -> bool:
    """Whether the Go crawler has already pushed exactly this, so that it can be adopted.

    The Go crawler ignores a pause that only the entry states. It sends the entry's networks as they are, so a
    public catalog is in no network's search results.
    """
    if delivery.state is not State.DELIVERED or not (delivery.inherited and delivery.acked):
        return False
    if delivery.acked.presentation.is_active is False or presentation.is_active is False:
        return False
    entry = revision.entry
    is_same_version = delivery.inherited.versions == (entry.version, entry.content_version)
    return is_same_version and set(entry.network_ids) == set(presentation.visible_to)


def _reason(facts: Facts, delivery: Delivery, content: PushContent) -> Reason:
    if facts.newest and content.revision != facts.newest.number and delivery.state is not State.DELIVERED:
        return Reason.RESTORED
    if facts.was_blocked:
        return Reason.UNBLOCKED
    if delivery.acked is None:
        return Reason.FIRST
    if delivery.acked.presentation != content.presentation:
        return _presentation_change(facts, delivery.acked.presentation, content.presentation)
    if delivery.acked.revision != content.revision:
        return Reason.EDITED
    if delivery.state is not State.IN_DOUBT:
        return Reason.UNFINISHED
    return Reason.REPAIRED if facts.failed_audit else Reason.DOUBTED


def _presentation_change(facts: Facts, old: Presentation, new: Presentation) -> Reason:
    if new.is_active is False:
        return Reason.PAUSED
    if old.is_active is False:
        return Reason.UNHIDDEN if facts.shown == "hidden" else Reason.RESUMED
    return Reason.NEW_NETWORKS if old.visible_to != new.visible_to else Reason.NEW_DETAILS
