"""Works out from the journal what Discovery held of one catalog at a given time."""

from datetime import datetime
from typing import NamedTuple

from crawlerd.text import format_time

_MEANINGS = {
    "live": "on sale",
    "paused": "paused by its publisher, so not on sale",
    "hidden": "hidden by crawlerd, so not on sale",
    "withdrawn": "withdrawn and wiped from Discovery",
    "retired": "retired and wiped from Discovery",
}
_WIPED = ("withdrawn", "retired")


class Moment(NamedTuple):
    """The journal's facts about a catalog up to a given time."""

    state: str | None
    """`state`, `revision` and `since` describe the last acknowledgement up to that time, or are None."""
    revision: int | None
    since: datetime | None
    archived: bool
    failed_push_at: datetime | None
    """The last push that failed between that acknowledgement and the time."""
    first_acknowledged_at: datetime | None
    lacks_early_history: bool
    """Whether earlier acknowledgements may have been pruned, or were made before the archive began."""
    found_damaged_at: datetime | None = None
    """When an audit found that Discovery differed, between that acknowledgement and the time."""
    later_damaged_at: datetime | None = None
    """When the next audit after the time found that. The damage may have been there already."""
    restored_at: datetime | None = None
    """Set if the time lies between the last record of a backup and its restore."""


class Held(NamedTuple):
    """Discovery held this revision."""

    revision: int
    state: str
    since: datetime
    statement: str
    is_on_sale: bool | None = None
    """None if that is unknown."""


class Absent(NamedTuple):
    """Discovery held nothing."""

    statement: str


class NotRecorded(NamedTuple):
    """The archive cannot say what Discovery held."""

    statement: str


def answer(moment: Moment, *, is_valid: bool = True) -> Held | Absent | NotRecorded:
    """Says what Discovery held. The answer's `statement` is worded to follow "At TIME, CATALOG".

    `is_valid` says whether the time was within the acknowledged revision's `validity`.
    """
    if moment.restored_at:
        restored = format_time(moment.restored_at)
        return NotRecorded(
            f"is unknown: the database was restored at {restored}, from a backup that ends earlier."
        )
    if moment.state is None or moment.since is None:
        return _before_any_acknowledgement(moment)
    meaning, is_on_sale = _meaning(moment, moment.state, is_valid=is_valid)
    summary = f"was {meaning} (acknowledged {format_time(moment.since, fraction=True)})"
    if moment.state in _WIPED:
        return Absent(f"{summary}.{_failed_push_remark(moment)}")
    if moment.revision is None:
        return NotRecorded(f"{summary}, with content that crawlerd has no revision of.")
    if not moment.archived:
        return NotRecorded(
            f"{summary}, but revision {moment.revision} is beyond the archive (archiveSeconds)."
        )
    statement = f"{summary}, as revision {moment.revision}.{_failed_push_remark(moment)}"
    return Held(moment.revision, moment.state, moment.since, statement, is_on_sale)


def _meaning(moment: Moment, state: str, *, is_valid: bool) -> tuple[str, bool | None]:
    if damaged_at := moment.found_damaged_at or moment.later_damaged_at:
        found = f"an audit at {format_time(damaged_at)} found that Discovery differed"
        return f"acknowledged as {state}, but {found}, so what buyers saw is unknown", None
    if state == "live" and not is_valid:
        return "outside its validity, so not on sale", False
    return _MEANINGS[state], state == "live"


def _before_any_acknowledgement(moment: Moment) -> Absent | NotRecorded:
    first = moment.first_acknowledged_at
    known_from = format_time(first, fraction=True) if first else None
    if moment.lacks_early_history and known_from:
        return NotRecorded(f"is beyond the archive, which begins for it at {known_from}.")
    if moment.lacks_early_history:
        return NotRecorded("is beyond the archive, which has no acknowledgement of it.")
    later = f" The first was at {known_from}." if known_from else ""
    return Absent(
        f"was not yet pushed: Discovery had acknowledged no push of it.{later}{_failed_push_remark(moment)}"
    )


def _failed_push_remark(moment: Moment) -> str:
    if moment.failed_push_at is None:
        return ""
    return f" A push failed at {format_time(moment.failed_push_at)}; Discovery may have applied some of it."
