"""How templates show ids, times, numbers and faults."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from markupsafe import Markup, escape

from crawlerd.catalog.audit.findings import AuditResult
from crawlerd.catalog.formats.faults import CODES
from crawlerd.db.sql import from_column
from crawlerd.text import format_time, printable, without_credentials

_EVIDENCE = re.compile(r" at https?://| \((?:expected|found) ")


class ExplainedFault(NamedTuple):
    code: str
    message: str
    evidence: str
    """The file, and what was expected and found."""
    advice: str
    """The fix, which is addressed to the seller and not to the operator."""


def as_text(value: object) -> object:
    """Jinja's `finalize` hook: removes credentials and control characters from each value before it is escaped."""
    if isinstance(value, Markup):
        return value
    if isinstance(value, str):
        return printable(without_credentials(from_column(value)), 9000)
    return "" if value is None else value


def verbatim(text: str) -> Markup:
    """Shows text exactly. An invisible character, or a space at either end, becomes a highlighted escape."""
    shown = []
    for place, character in enumerate(text):
        if character == " " and place in (0, len(text) - 1):
            shown.append(Markup(r"<mark>\x20</mark>"))
        elif character.isprintable():
            shown.append(escape(character))
        else:
            shown.append(Markup("<mark>{}</mark>").format(character.encode("unicode_escape").decode()))
    return Markup("<bdi>{}</bdi>").format(Markup().join(shown))


def exact(stored_id: str) -> Markup:
    return verbatim(from_column(stored_id))


def span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


def ago(moment: datetime | str | None) -> Markup:
    if not moment:
        return Markup("never")
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    seconds = (datetime.now(UTC) - moment).total_seconds()
    words = f"in {span(-seconds)}" if seconds < -1 else f"{span(abs(seconds))} ago"
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(format_time(moment), words)


def number(count: int) -> str:
    return f"{count:,}"


def counted(count: int, one: str, several: str = "") -> str:
    if count == 1:
        return f"1 {one}"
    return f"{count:,} {several or one + 's'}"


def cause(error: str) -> ExplainedFault:
    """Splits a stored error message into its parts."""
    code, _, rest = error.partition(": ")
    if code not in CODES:
        return ExplainedFault("", error, "", "")
    advice = CODES[code].fix if rest.endswith(CODES[code].fix) else ""
    statement = rest.removesuffix(advice).removesuffix(". ")
    evidence = _EVIDENCE.search(statement)
    end = evidence.start() if evidence else len(statement)
    return ExplainedFault(code, statement[:end], statement[end:], advice)


def finding(result: str) -> str:
    return AuditResult(result).label


def labelled(cells: Markup, columns: list[str]) -> Markup:
    """Gives each cell of a row its column's name, which a narrow screen shows in place of the table's head."""
    names = (escape(name.lstrip("#")) for name in columns)
    return Markup(re.sub(r"<td\b", lambda _: f'<td data-label="{next(names, "")}"', cells))


FILTERS = {
    each.__name__: each for each in (verbatim, exact, span, ago, number, counted, cause, finding, labelled)
}
