"""Builds search requests and reads their replies. A search is the only way to see what Discovery stores."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from crawlerd.catalog.formats.content import top_level_of
from crawlerd.catalog.formats.jsonio import Json

ROWS_PER_REQUEST = 50
"""Discovr silently truncates a reply at 100 rows. The other 50 leave room for unexpected rows."""

_NEEDS_ESCAPE = re.compile("[^A-Za-z0-9]")


class View(NamedTuple):
    """The parameters of a search. Neither flag has a value for "both"."""

    is_active: bool = True
    is_valid: bool = True
    network: str | None = None


class Rows(NamedTuple):
    """Some rows of one catalog. Discovery keeps a row for each resource."""

    catalog_id: str
    view: View
    has_offer: bool | None
    """Whether an offer names the row's resource; None for either."""
    start: str | None = None
    end: str | None = None
    """The resource ids lie from `start` to just before `end`, and a missing bound is open."""
    ids: Sequence[str] = ()
    """The only resources to ask for. If there are none, the range alone decides."""


NO_ROWS = Rows("crawlerd asks for no catalog", View(), has_offer=True)
"""A search that matches no row, to test whether the service works."""


@dataclass
class FoundContent:
    """What replies have shown of one catalog."""

    top_level: Json = field(default_factory=dict)
    resources: dict[str, Json] = field(default_factory=dict)
    offers: list[Json] = field(default_factory=list)

    def joined(self, other: "FoundContent") -> "FoundContent":
        top_level = self.top_level or other.top_level
        return FoundContent(top_level, self.resources | other.resources, self.offers + other.offers)


def literal(text: str) -> str:
    """Quotes text for a JSONPath. Only letters and digits stay unescaped, since Discovr rewrites other text."""
    return '"' + _NEEDS_ESCAPE.sub(_escape, text) + '"'


def _escape(found: re.Match[str]) -> str:
    units = found[0].encode("utf-16-be").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in units)


def expression(wanted: Sequence[Rows]) -> str:
    """The JSONPath for these rows. Without the final `.id`, Discovr would replace the reply's offers."""
    return f"$.catalogs[0] ? ({' || '.join(map(_condition, wanted))}).id"


def _condition(rows: Rows) -> str:
    resource_id = "@.resources[0].id"
    parts = [f"@.id == {literal(rows.catalog_id)}"]
    if rows.has_offer is not None:
        parts.append("exists(@.offers[*])" if rows.has_offer else "!exists(@.offers[*])")
    if rows.start is not None:
        parts.append(f"{resource_id} >= {literal(rows.start)}")
    if rows.end is not None:
        parts.append(f"{resource_id} < {literal(rows.end)}")
    if rows.ids:
        either = " || ".join(f"{resource_id} == {literal(each)}" for each in rows.ids)
        parts.append(f"({either})")
    return f"({' && '.join(parts)})"


def parameters(view: View) -> dict[str, str]:
    """The query of a search. Both flags are always sent, since Discovery's operator chooses their defaults."""
    return {"active": str(view.is_active).lower(), "validity": str(view.is_valid).lower()}


def filter_intent(wanted: Sequence[Rows]) -> Json:
    return {"filters": {"type": "jsonpath", "expression": expression(wanted)}}


def request(intent: Json, view: View, message_id: str, transaction_id: str) -> Json:
    context = {
        "action": "discover",
        "version": "2.0.0",
        "messageId": message_id,
        "transactionId": transaction_id,
    }
    if view.network:
        context["networkId"] = view.network
    return {"context": context, "message": {"intent": intent}}


def read_reply(reply: object) -> dict[str, FoundContent] | None:
    """The reply's catalogs by id, or None if it has no list of catalogs, as a mere ACK has not."""
    message = reply.get("message") if isinstance(reply, dict) else None
    catalogs = message.get("catalogs") if isinstance(message, dict) else None
    if not isinstance(catalogs, list):
        return None
    found: dict[str, FoundContent] = {}
    for catalog in _with_ids(catalogs):
        resources = {each["id"]: each for each in _with_ids(catalog.get("resources"))}
        shown = FoundContent(top_level_of(catalog), resources, _with_ids(catalog.get("offers")))
        found[catalog["id"]] = found.get(catalog["id"], FoundContent()).joined(shown)
    return found


def _with_ids(items: object) -> list[Json]:
    if not isinstance(items, list):
        return []
    return [each for each in items if isinstance(each, dict) and isinstance(each.get("id"), str)]
