"""What should become of a catalog, and why. No other module decides that."""

from dataclasses import dataclass
from enum import StrEnum

from crawlerd.catalog.formats import scope
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.keys import id_in_registry
from crawlerd.catalog.formats.revision import Revision, SignedEntry
from crawlerd.catalog.sync.facts import Facts, Imported


class OffSaleCause(StrEnum):
    """Why a catalog is not on sale."""

    BLOCKED = "blocked by the operator"
    REVOKED = "signed with a revoked key"
    MISSING = "no longer listed"
    STALE = "in an index that cannot be read"
    OUT_OF_SCOPE = "out of scope"
    LOST_ID = "its id belongs to another"


@dataclass(frozen=True)
class Show:
    """Discovery should hold the newest good revision, active or paused as the publisher says."""

    visible_to: tuple[str, ...]
    notice: Fault | None = None


@dataclass(frozen=True)
class Hide:
    """Discovery should keep what it has, inactive. No new content is taken."""

    visible_to: tuple[str, ...]
    cause: OffSaleCause
    notice: Fault | None = None


@dataclass(frozen=True)
class Withdraw:
    """Discovery should hold nothing of the catalog for now, and its ids are released."""

    cause: OffSaleCause
    notice: Fault | None = None


@dataclass(frozen=True)
class Retire:
    """Discovery should never hold anything of the catalog again."""

    notice: None = None


@dataclass(frozen=True)
class Wait:
    """Nothing can be decided yet. With a notice the job ends, since the awaited event queues it again."""

    notice: Fault | None = None


Goal = Show | Hide | Withdraw | Retire | Wait


def decide(facts: Facts) -> Goal:
    """The first rule that applies gives the goal."""
    if facts.tombstone:
        return Retire()
    if facts.awaits_listing:
        return Wait()
    if facts.block and facts.block.wipes:
        return Withdraw(OffSaleCause.BLOCKED, scope.blocked(facts.block.reason))
    visible_to, remark = _visibility(facts)
    if visible_to is not None:
        remark = _missing_key(facts) or remark
    braked = _braked_takedown(facts)
    if braked:
        # The catalog stays on sale in its old networks, and its edits are still pushed.
        visible_to = visible_to or facts.told_networks
        remark = Fault(
            "awaits_approval", f"it is {braked}, and stays on sale until the operator runs `crawlerd approve`"
        )
    if visible_to is None:
        return Withdraw(OffSaleCause.OUT_OF_SCOPE, remark)
    if not scope.is_open(facts.node_id, facts.catalog_id, facts.holders):
        return Withdraw(OffSaleCause.LOST_ID, scope.IdConflict(facts.catalog_id))
    return _unless_held_back(facts, Show(visible_to, remark), is_braked=braked is not None)


def _unless_held_back(facts: Facts, show: Show, *, is_braked: bool) -> Goal:
    """A catalog that is in scope and has its id is shown, unless it must be hidden or must wait."""
    hide = _reason_to_hide(facts, show.visible_to)
    if hide and not is_braked:
        if facts.was_shown:
            return hide
        return Withdraw(hide.cause, hide.notice)  # Discovery holds nothing that could be hidden.
    if not facts.listed and not facts.was_shown:
        return Withdraw(OffSaleCause.MISSING)
    if facts.restored == "unread":
        message = "the crawler was restored from a backup, and must read its entry again"
        return Wait(Fault("awaits_index", message))
    return show


def _braked_takedown(facts: Facts) -> OffSaleCause | None:
    """The cause of the takedown that the brake holds, if it holds one that is still due."""
    if facts.takedown is None or facts.takedown.state != "waiting":
        return None
    return unsigned_takedown(facts)


def unsigned_takedown(facts: Facts) -> OffSaleCause | None:
    """Why the catalog must go off sale, if no publisher signed and no operator ordered that.

    The brake applies to these takedowns only.
    """
    is_on_sale = facts.shown == "live" and facts.told_networks is not None
    if not is_on_sale or facts.awaits_listing or _is_takedown_signed_or_ordered(facts):
        return None
    if _rests_on_revoked_key(facts):
        return OffSaleCause.REVOKED
    if _leaves_the_scope(facts):
        if _publisher_changed_networks(facts):
            return None
        return OffSaleCause.OUT_OF_SCOPE
    if facts.lapsed:
        return OffSaleCause.MISSING
    if facts.stale:
        return OffSaleCause.STALE
    return None


def _is_takedown_signed_or_ordered(facts: Facts) -> bool:
    return facts.tombstone or facts.is_paused or _block_reason(facts) is not None


def needs_brake(facts: Facts) -> OffSaleCause | None:
    """The cause of a takedown that the brake has yet to judge. A revoked key may end a wait that had another cause."""
    cause, judged = unsigned_takedown(facts), facts.takedown
    if judged is None or (judged.state == "waiting" and cause is OffSaleCause.REVOKED != judged.cause):
        return cause
    return None


def _leaves_the_scope(facts: Facts) -> bool:
    visible_to = _visibility(facts).visible_to
    if visible_to is None:
        return True
    # A public catalog that loses its last network disappears from every search within a network.
    return bool(facts.told_networks) and not visible_to


def is_takedown_over(facts: Facts, goal: Goal) -> bool:
    """Whether the catalog has come back, or has left in a way that needs no approval."""
    if facts.takedown is None or isinstance(goal, Wait) or unsigned_takedown(facts):
        return False
    if facts.takedown.state == "waiting":
        return True
    if not isinstance(goal, Show) or _rests_on_revoked_key(facts):
        return False
    # A catalog that left the scope is back only when it is in a network again.
    return bool(goal.visible_to) or facts.takedown.cause != OffSaleCause.OUT_OF_SCOPE


def _publisher_changed_networks(facts: Facts) -> bool:
    if facts.acknowledged is None or not isinstance(facts.source, SignedEntry):
        return False
    return set(facts.source.entry.network_ids) != set(facts.acknowledged.entry.network_ids)


def for_revision(facts: Facts, goal: Show | Hide, revision: Revision | None) -> Show | Hide:
    """Turns Show into Hide if a file of the revision has a revoked key, unless the brake holds that takedown."""
    if revision is None or revision.key_ids.isdisjoint(facts.revoked_keys) or _braked_takedown(facts):
        return goal
    return goal if isinstance(goal, Hide) else Hide(goal.visible_to, OffSaleCause.REVOKED)


def needs_newest_content(facts: Facts, goal: Goal) -> bool:
    if isinstance(goal, Hide):
        # Only the files say under which id the Go crawler pushed a catalog that is now to be hidden.
        return facts.newest is None and goal.cause is OffSaleCause.BLOCKED
    return isinstance(goal, Show) and not _revoked_key(facts)


def unfinished_revision(facts: Facts, goal: Goal) -> Revision | None:
    """An older revision whose FULL has begun. It is finished first, or a busy seller's pushes might never end."""
    pushes = (facts.delivery(identifier).pending for identifier in facts.claims)
    begun = {each.content.revision for each in pushes if each and each.parts_acked and each.content}
    older = (each for each in (*facts.other_revisions, facts.acknowledged) if each and each != facts.newest)
    return next((each for each in older if each.number in begun and may_stand_in(facts, goal, each)), None)


def may_stand_in(facts: Facts, goal: Goal, revision: Revision) -> bool:
    """Whether a revision that was never acknowledged may go on sale although it is not the newest."""
    if (
        not isinstance(goal, Show)
        or facts.is_paused
        or facts.restored
        or facts.has_lost_content
        or facts.takedown
    ):
        return False
    is_trusted = (
        revision.key_ids.isdisjoint(facts.revoked_keys)
        and revision.provider_id not in facts.blocked_providers
    )
    return is_trusted and facts.newest is not None and revision.epoch == facts.newest.epoch


def revisions_to_try(facts: Facts, goal: Goal) -> list[Revision | None]:
    """The revisions that could meet the goal, best first. The last is None, which means sending no content."""
    if not isinstance(goal, Show | Hide):
        return [None]
    if facts.restored:
        # The backup may be older than what was on sale, so only an entry read since the restore is used.
        is_current = facts.restored == "read" and facts.is_of_entry(facts.newest)
        choices = [facts.newest] if is_current else []
    elif isinstance(goal, Show) and _braked_takedown(facts) is not OffSaleCause.REVOKED:
        choices = [facts.newest, facts.acknowledged]
    else:
        choices = [facts.acknowledged or facts.newest]
    stored = dict.fromkeys(each for each in choices if each)
    return [*stored, None]


def _visibility(facts: Facts) -> scope.Visibility:
    named = facts.source.entry.network_ids if isinstance(facts.source, SignedEntry) else ()
    if not facts.listed and facts.told_networks is not None:
        # A publisher that the registry no longer lists keeps its old networks until it is hidden.
        return scope.visibility(named, facts.networks, (), facts.told_networks)
    memberships = facts.key_status.memberships if facts.key_status else None
    return scope.visibility(named, facts.networks, facts.unlisted_in, memberships, facts.member_of)


def _reason_to_hide(facts: Facts, visible_to: tuple[str, ...]) -> Hide | None:
    if (reason := _block_reason(facts)) is not None:
        return Hide(visible_to, OffSaleCause.BLOCKED, scope.blocked(reason))
    if revoked := _revoked_key(facts):
        notice = Fault(
            "revoked_key", f"{revoked} is revoked, suspended, deleted or replaced, so the catalog is hidden"
        )
        return Hide(visible_to, OffSaleCause.REVOKED, notice)
    if facts.lapsed:
        return Hide(visible_to, OffSaleCause.MISSING)
    if facts.stale:
        notice = Fault("stale_index", "its index has been unreadable for too long, so the catalog is hidden")
        return Hide(visible_to, OffSaleCause.STALE, notice)
    return None


def _block_reason(facts: Facts) -> str | None:
    """A blocked catalog takes no new revision, so it cannot escape a block by changing its provider."""
    if facts.block:
        return facts.block.reason
    providers = (each.provider_id for each in (facts.acknowledged, facts.newest) if each)
    return next(
        (facts.blocked_providers[each] for each in providers if each and each in facts.blocked_providers),
        None,
    )


def _missing_key(facts: Facts) -> Fault | None:
    for name in facts.keys_in_use:
        status = facts.key_statuses.get(name)
        if status and status.is_missing and not status.revoked:
            message = (
                f"key {id_in_registry(name)} was deleted or replaced, so the next poll hides the catalog"
            )
            return Fault("key_missing", message)
    return None


def _rests_on_revoked_key(facts: Facts) -> bool:
    return bool(_revoked_key(facts)) or not facts.revoked_keys.isdisjoint(facts.keys_in_use)


def _revoked_key(facts: Facts) -> str | None:
    match facts.source:
        case SignedEntry(key_id=key_id) if key_id in facts.revoked_keys:
            return f"key {id_in_registry(key_id)}"
        case Imported() if facts.refusal_code == "revoked_key":
            return "its entry's key"
    return None
