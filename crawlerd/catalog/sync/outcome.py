"""Derives the result of a sync from its pushes and faults."""

from collections.abc import Sequence
from typing import NamedTuple

from crawlerd.catalog.archive import journal_events
from crawlerd.catalog.archive.journal_events import JournalEvent, Outcome
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.revision import Revision
from crawlerd.catalog.formats.scope import IdConflict
from crawlerd.catalog.push.delivery import CatalogState
from crawlerd.catalog.sync.facts import Facts
from crawlerd.catalog.sync.goal import Goal, Retire, Show, Withdraw


class Reached(NamedTuple):
    """A plan that was carried out to its end."""

    shown: CatalogState
    revision: Revision | None
    notice: Fault | None = None


class SyncResult(NamedTuple):
    """What a sync leaves in its catalog's row."""

    shown: CatalogState
    revision: int | None = None
    """The revision that Discovery now holds, if the sync got that far."""
    applied: bool = False
    """Discovery now reflects the newest entry, so `synced_version` moves to it."""
    retires: bool = False
    fault: Fault | None = None
    has_more: bool = False
    """An earlier push was finished, and the newest revision is still to follow."""


def reached(facts: Facts, goal: Goal, end: Reached, faults: Sequence[Fault]) -> SyncResult:
    """The result of a sync that carried out a plan, perhaps after `faults` with newer revisions."""
    if isinstance(goal, Retire):
        return SyncResult(end.shown, applied=True, retires=True)
    if isinstance(goal, Withdraw):
        reflects_entry = end.shown != "new"
    else:
        reflects_entry = facts.is_of_entry(end.revision)
    number = end.revision.number if end.revision else None
    # A catalog that is on sale while it waits for approval has still had its edit delivered.
    obstacles = list(faults)
    if isinstance(goal, Show):
        obstacles = [each for each in faults if each is not goal.notice]
    fault = _main_fault(obstacles) or end.notice or _main_fault(faults)
    return SyncResult(end.shown, number, applied=reflects_entry and not obstacles, fault=fault)


def missed(facts: Facts, goal: Goal, faults: Sequence[Fault]) -> SyncResult:
    """The result of a sync that could carry out no plan."""
    fault = _main_fault(faults)
    # A tombstone for an id that belongs to another publisher retires nothing.
    retires = isinstance(goal, Retire) and not isinstance(fault, IdConflict)
    return SyncResult(facts.shown, retires=retires, fault=fault)


def _main_fault(faults: Sequence[Fault]) -> Fault | None:
    """The fault to report: the last transient one, since that calls for a retry, or else the first."""
    transient = [each for each in faults if each.transient]
    if transient:
        return transient[-1]
    return faults[0] if faults else None


def _is_standing_fault(facts: Facts, fault: Fault, events: Sequence[JournalEvent]) -> bool:
    """Whether the sync ended in an acknowledged push, and the fault was there before the sync.

    That holds for the notice of a block, and for a known fault when a resync sent the last good revision.
    """
    pushes = [event for event in events if event.kind == "push" and event.outcome != "unchanged"]
    if not pushes or pushes[-1].outcome == "failed":
        return False
    if fault.severity == "skipped":
        return True
    has_new_revision = any(event.kind == "revision" for event in events)
    return facts.has_error and not has_new_revision


def of_sync(facts: Facts, result: SyncResult, events: Sequence[JournalEvent]) -> Outcome:
    if result.fault and not _is_standing_fault(facts, result.fault, events):
        return journal_events.outcome_of(result.fault)
    sent = {event.outcome for event in events}
    if "pushed" in sent:
        return "pushed"
    return "wiped" if "wiped" in sent else "unchanged"


def changes_row(facts: Facts, result: SyncResult, events: Sequence[JournalEvent]) -> bool:
    """Whether the catalog's row must be written."""
    if events or result.fault or facts.has_error or facts.restored or result.shown != facts.shown:
        return True
    if result.revision and (facts.acknowledged is None or facts.acknowledged.number != result.revision):
        return True
    return result.applied and not facts.entry_synced


def closing_events(facts: Facts, result: SyncResult, events: Sequence[JournalEvent]) -> list[JournalEvent]:
    """What the journal must also say, beyond the sync's revisions and pushes."""
    closing = []
    entry_version = facts.source.entry_version
    changed_silently = result.shown != facts.shown and not any(event.shown for event in events)
    if changed_silently and facts.newest:
        closing.append(JournalEvent("push", "unchanged", result.revision, entry_version, result.shown))
    is_last_push = bool(events) and events[-1].outcome == "failed"
    if result.fault and _is_standing_fault(facts, result.fault, events):
        closing.append(JournalEvent("fault", entry_version=entry_version, error=str(result.fault)))
    elif result.fault and not is_last_push:
        closing.append(journal_events.fault_event(result.fault, entry_version))
    return closing
