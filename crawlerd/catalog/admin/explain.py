"""Answers "why can't buyers see my goods?" for the command, the console and the API."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from crawlerd.blobs import Blobs, MissingBlob
from crawlerd.catalog import feedback, selection
from crawlerd.catalog.admin import publishers, repairs, status
from crawlerd.catalog.admin.status import CatalogStatus
from crawlerd.catalog.archive import revisions
from crawlerd.catalog.formats.content import is_nameless, is_provider_wide, is_valid_at, named_resources
from crawlerd.catalog.formats.faults import CODES
from crawlerd.catalog.formats.jsonio import Json, dump
from crawlerd.catalog.selection import Selection
from crawlerd.db.sql import Queryable, Statements, from_column, to_column
from crawlerd.text import printable, without_credentials

SQL = Statements(__file__, publishers.SQL)
MOST_BYTES_READ = 100_000_000
"""Content is read for this much of a seller's catalogs. The others need to be asked for by id."""

Who = Literal["the seller", "the crawler's operator", "the network's operator", "nobody"]

_OF_THE_OPERATOR = ("blocked", "crashes_worker", "awaits_approval")
_HIDE_GOODS = (
    *("no_offers", "unoffered_resources", "nameless_resources", "offers_ended", "schema_violation"),
    *("context_array", "numeric_rating", "category_as_text", "long_id", "no_type"),
)


class Cause(NamedTuple):
    who: Who
    """Who must act."""
    text: str
    catalog: str = ""


class Item(NamedTuple):
    catalog: str
    id: str
    name: str
    price: str
    offers: list[str]
    remark: str
    """Why buyers do not get it, or what the last audit saw."""


class Explanation(NamedTuple):
    causes: list[Cause]
    """What hides the most comes first."""
    items: list[Item]

    def to_json(self, offset: int, limit: int) -> Json:
        return {
            "causes": [each._asdict() for each in self.causes],
            "items": [each._asdict() for each in self.items[offset : offset + limit]],
            "totalItems": len(self.items),
        }


def explain(db: Queryable, node_id: str, catalog_id: str = "", item_text: str = "") -> Explanation:
    chosen = Selection((node_id,), (catalog_id,) if catalog_id else ())
    networks = dict(db.rows(SQL["networks"], {"node_id": to_column(node_id)}))
    rows = status.of_chosen(db, chosen)
    causes = list(_of_seller(db, node_id, networks, has_catalogs=bool(rows or catalog_id)))
    if catalog_id and not rows:
        causes += [Cause("the seller", f"{printable(each)}.") for each in selection.misses(db, chosen)[-1:]]
    stored = {row.id: row for row in db.rows(SQL["catalogs"], chosen.columns)}
    whole, partial, items, bytes_left = list[Cause](), list[Cause](), list[Item](), MOST_BYTES_READ
    for row in rows:
        name, more = from_column(row.catalog_id), stored[str(row.id)]
        whole += _of_catalog(row, more.network_ids, list(networks))
        if more.holder:
            text = f"{from_column(more.holder)} holds the id {from_column(more.wanted_id)}"
            whole.append(
                Cause("the crawler's operator", f"{printable(text, 600)}. `crawlerd release` frees it.", name)
            )
        if row.held_back:
            partial.append(Cause("the seller", f"Not all of it is sent: {row.held_back}.", name))
        revision = (
            revisions.load(db, str(row.id), more.revision) if more.revision and bytes_left > 0 else None
        )
        if revision and row.shown != "retired":
            bytes_left -= revision.chain.bytes
            with suppress(MissingBlob):
                content = revisions.content(db, Blobs(db), revision)
                whole += _of_validity(name, content)
                items += _items(row, content, item_text.casefold())
    if bytes_left <= 0:
        partial.append(
            Cause("nobody", "The items of some catalogs are not listed. Ask for one catalog by its id.")
        )
    for each in feedback.warnings(db, chosen):
        if each["code"] in _HIDE_GOODS:
            found = f" ({each['found']})" if each.get("found") else ""
            partial.append(
                Cause("the seller", f"{_sentence(each['message'])}{found}. {each['fix']}", each["catalogId"])
            )
    if item_text and not items and rows:
        partial.append(
            Cause("the seller", f"No signed item has “{printable(item_text, 100)}” in its id or name.")
        )
    return Explanation([*causes, *whole, *partial], items)


def _of_seller(
    db: Queryable, node_id: str, networks: dict[str, bool], *, has_catalogs: bool
) -> Iterator[Cause]:
    for block in repairs.blocks(db, Selection((node_id,))):
        if block.what == repairs.BlockedIds(node_id):
            yield Cause("the crawler's operator", f"The whole seller is blocked: {block.grounds.reason}.")
    for failure in status.failures(db, chosen=Selection((node_id,))):
        if failure.kind == "network":
            yield Cause(
                "the seller" if failure.node_id else "the network's operator",
                f"{failure.name}: {failure.error}",
            )
    indexes = db.rows(SQL["indexes"], {"node_id": to_column(node_id)})
    if not indexes and any(networks.values()):
        yield Cause(
            "the seller", "Its registry record names no index. Add the URL to meta.catalog_index_urls."
        )
    elif not indexes:
        near = selection.nearest(node_id, (row.subscriber for row in db.rows(SQL["known_sellers"])))
        listed = ", ".join(networks) or "any network that this crawler serves"
        yield Cause(
            "the network's operator", f"It has no live record in {listed}, and a draft does not count{near}."
        )
    for index in indexes:
        url = without_credentials(index.url)
        if index.node_id not in (None, node_id):
            yield Cause(
                "the seller", f"{url} serves the index of {index.node_id}. Correct the URL or the nodeId."
            )
        elif index.error or (index.entry_error and not has_catalogs):
            yield _of_error(index.error or index.entry_error, f"Its index {url} cannot be read")
        elif not index.was_polled:
            yield Cause("nobody", f"Its index {url} has not been read yet.")
        elif not has_catalogs:
            yield Cause("the seller", f"Its index {url} lists no catalog.")


def _of_catalog(row: CatalogStatus, named: Sequence[str], served: Sequence[str]) -> Iterator[Cause]:
    name = from_column(row.catalog_id)
    if row.shown == "retired":
        yield Cause("the seller", "It is retired, which is final. Publish under a new id.", name)
    elif named and served and set(named).isdisjoint(served):
        text = f"Its networkIds name only {', '.join(named)}, which this crawler does not serve"
        yield Cause("the seller", f"{printable(text, 600)}{selection.nearest(named[0], served)}.", name)
    elif row.last_error:
        start = "It is not on sale"
        if row.shown == "live":
            start = (
                "Buyers get something else"
                if row.audit_result not in (None, "equal", "unseen")
                else "Its last edit is not on sale"
            )
        yield _of_error(row.last_error, start)._replace(catalog=name)
    elif row.shown == "paused":
        yield Cause(
            "the seller", "It is paused. Publish it with isActive true, or run publish --resume.", name
        )
    elif row.shown == "new":
        yield Cause("nobody", "It waits for its first push.", name)
    elif row.shown != "live":
        yield Cause(
            "the seller", f"It is {row.shown}: {(row.reason or 'not listed').replace('_', ' ')}.", name
        )


def _of_error(error: str, start: str) -> Cause:
    code, _, text = error.partition(": ")
    is_ours = code in _OF_THE_OPERATOR or (
        code in CODES and CODES[code].fix.startswith("Nothing on your side")
    )
    return Cause("the crawler's operator" if is_ours else "the seller", f"{start}: {text or code}")


def _of_validity(name: str, content: Json) -> Iterator[Cause]:
    if not is_valid_at(content, datetime.now(UTC)):
        period = printable(dump(content["validity"]).decode(), 200)
        yield Cause("the seller", f"Searches hide it, since today is outside its validity {period}.", name)


def _items(row: CatalogStatus, content: Json, text: str) -> Iterator[Item]:
    offers_of, wide = defaultdict(list), []
    for offer in content.get("offers", ()):
        wide += [offer] if is_provider_wide(offer) else []
        for name in named_resources(offer):
            offers_of[name].append(offer)
    audited = f"the last audit found its catalog {row.audit_result}" if row.audit_result else ""
    for resource in content.get("resources", ()):
        name = str(_at(resource, "descriptor", "name") or "")
        if text in f"{resource['id']}\n{name}".casefold():
            offers = offers_of[resource["id"]] or wide[:10]
            prices = [_at(each, "offerAttributes", "price") for each in offers]
            price = next(filter(None, prices), None) or _at(resource, "resourceAttributes", "price")
            remark = _why_hidden(resource, offers) or audited
            ids = [each["id"] for each in offers]
            yield Item(from_column(row.catalog_id), resource["id"], name, _price_text(price), ids, remark)


def _why_hidden(resource: Json, offers: Sequence[Json]) -> str:
    if "|" in resource["id"]:
        return "left out, since its id has a |"
    if is_nameless(resource):
        return "hidden, since it has no name"
    return "" if offers else "hidden, since no offer names it"


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _price_text(price: object) -> str:
    if isinstance(price, dict) and "value" in price:
        return f"{_price_text(price['value'])} {price.get('currency', '')}".strip()
    return "" if price is None else price if isinstance(price, str) else dump(price).decode()


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
