"""What Discovr does with a push after acknowledging it, quirks included, and how the result differs from a catalog."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

from crawlerd.sandbox import buyer, schema
from crawlerd.sandbox.buyer import Listing
from crawlerd.sandbox.row import Json, Row, as_text, is_stub, member, names_in, provider_of

_MAX_KEY_BYTES = 2700
_MAX_PARAMETERS = 65_534
_MAX_ROW_BYTES = 128_000_000
"""Discovr stored 40 MB of rows from one push, and ran out of memory on a few hundred MB."""
_MAX_DOCUMENT_ID_BYTES = 511
_MAX_LOCATION_ROWS = 600_000
_MAX_SHARDS = 1000


class Snapshot(NamedTuple):
    """What one search reads."""

    rows: list[Row]
    """The most recently written first."""
    wide_offers: dict[str, list[Json]]
    """By provider id."""
    documents: Sequence[Row] = ()
    """The text index."""


@dataclass
class Storage:
    validates: bool = True
    keeps_full_schema: ClassVar[Callable[[Json], bool] | None] = None
    """The tests set this to Beckn's own schema, which crawlerd may not ship."""
    rows: dict[str, dict[str, Row]] = field(default_factory=dict)
    wide_offers: dict[str, dict[str, Json]] = field(default_factory=dict)
    wide_offer_providers: dict[tuple[str, str], str] = field(default_factory=dict)
    """The provider id that each provider-wide offer was pushed under, by catalog and offer."""
    search_index: dict[str, dict[str, Row]] = field(default_factory=dict)
    discarded: list[Json] = field(default_factory=list)
    """Pushes that were acknowledged and never stored."""
    stalls: list[str] = field(default_factory=list)
    """The cause of each storage fault. Discovr retries such a push for five minutes, while every seller waits."""
    unrefreshed: dict[str, dict[str, float]] = field(default_factory=dict)
    """Until when a FULL fails to delete each text document."""
    drops_indexing: bool = False
    """As when pushes come faster than Discovr can index them."""

    def apply(self, push: Json, now: float = 0.0, refresh_seconds: float = 0.0) -> None:
        message = push.get("message", {})
        directives = {each.get("catalogId"): each for each in message.get("publishDirectives", [])}
        for catalog in message.get("catalogs", []):
            directive = directives.get(catalog.get("id"), {})
            keeps_schema = Storage.keeps_full_schema or bool
            if self.validates and not (schema.is_valid(catalog, directive) and keeps_schema(catalog)):
                self.discarded.append(push)
                continue
            full = str(directive.get("updateMode")).upper() == "FULL"
            if cause := self._storage_fault(push, catalog, full=full):
                self.stalls.append(cause)
                self.discarded.append(push)
                continue
            networks = directive.get("visibleTo") or push["context"].get("networkId") or []
            before = self._store(catalog, [networks] if isinstance(networks, str) else networks, full=full)
            if not self.drops_indexing:
                self._reindex(catalog["id"], before, now, refresh_seconds, full=full)

    def _storage_fault(self, push: Json, catalog: Json, *, full: bool) -> str | None:
        if "\\u0000" in json.dumps(push).replace("\\\\", ""):
            return "U+0000"
        if any(len(key.encode()) > _MAX_KEY_BYTES for key in _index_keys(catalog)):
            return "index row too large"
        if any(len(catalog.get(name) or []) > _MAX_PARAMETERS for name in ("resources", "offers")):
            return "too many bind parameters"
        if self._row_bytes(catalog) > _MAX_ROW_BYTES:
            return "out of memory"
        stored = {} if full else self.rows.get(catalog["id"], {})
        rewritten = [row for row in stored.values() if row.top != _top(catalog)]
        if len(rewritten) > _MAX_PARAMETERS:
            return "too many bind parameters"
        if sum(len(json.dumps([row.top, row.offers])) for row in rewritten) > _MAX_ROW_BYTES:
            return "out of memory"
        places = member(catalog, "provider").get("availableAt")
        if (
            isinstance(places, list)
            and len(places) * (len(_listed(catalog)) + len(rewritten)) > _MAX_LOCATION_ROWS
        ):
            return "out of memory"
        if (
            len(
                {
                    as_text(member(each, "resourceAttributes").get("@type"))
                    for each in _listed(catalog).values()
                }
            )
            > _MAX_SHARDS
        ):
            return "too many shards"
        return None

    def _row_bytes(self, catalog: Json) -> int:
        """The size of the top-level fields and offers that a push copies into its rows."""
        listed = _listed(catalog)
        size = len(json.dumps(_top(catalog))) * len(listed)
        for offer in catalog.get("offers") or []:
            copies = sum(1 if each in listed else len(self._holders(each)) for each in set(names_in(offer)))
            size += len(json.dumps(offer)) * copies
        return size

    def _holders(self, resource_id: str) -> list[str]:
        return [name for name, rows in self.rows.items() if resource_id in rows]

    def _store(self, catalog: Json, networks: list[str], *, full: bool) -> dict[str, Row]:
        """Returns the rows from before, less those that a FULL deletes."""
        name, top, listed = catalog["id"], _top(catalog), _listed(catalog)
        offers = {each["id"]: each for each in catalog.get("offers") or []}
        if full:
            self.rows[name], self.wide_offers[name] = {}, {}
        rows = self.rows.setdefault(name, {})
        before = dict(rows)
        _patch_unlisted(rows, listed, offers, top)
        for resource_id, resource in listed.items():
            earlier = before[resource_id].offers if resource_id in before else {}
            kept = {offer_id: offer for offer_id, offer in earlier.items() if offer_id not in offers}
            rows[resource_id] = Row(resource, kept, networks, top)
        for offer in offers.values():
            self._attach(offer, catalog, listed)
        return before

    def _reindex(
        self, name: str, before: dict[str, Row], now: float, refresh_seconds: float, *, full: bool
    ) -> None:
        """A FULL clears the text index only of the kinds of resource that the new content has."""
        rows, index = self.rows[name], self.search_index.setdefault(name, {})
        unrefreshed = self.unrefreshed.setdefault(name, {})
        if full:
            kinds = {as_text(row.kind) for row in rows.values()}
            self.search_index[name] = {
                key: row
                for key, row in index.items()
                if as_text(row.kind) not in kinds or now < unrefreshed.get(key, 0)
            }
        for resource_id, row in rows.items():
            if before.get(resource_id) is not row:
                self._index(name, resource_id)
                unrefreshed[resource_id] = now + refresh_seconds

    def _index(self, name: str, resource_id: str) -> None:
        row = self.rows[name][resource_id]
        if _is_indexable(name, row):
            self.search_index[name][resource_id] = row

    def _attach(self, offer: Json, catalog: Json, listed: dict[str, Json]) -> None:
        name, names = catalog["id"], names_in(offer)
        if not names and provider_of(catalog):
            self.wide_offers.setdefault(name, {})[offer["id"]] = offer
            self.wide_offer_providers[name, offer["id"]] = provider_of(catalog)
        own = self.rows[name]
        for resource_id in names:
            if resource_id in listed:
                own[resource_id].offers[offer["id"]] = offer
            elif resource_id not in own or offer["id"] not in own[resource_id].offers:
                self._attach_anywhere(offer, resource_id)

    def _attach_anywhere(self, offer: Json, resource_id: str) -> None:
        """Attaches an offer in every catalog that has the resource. If no catalog has it, the link is lost."""
        for holder in self._holders(resource_id):
            row = self.rows[holder][resource_id]
            patched = _patch(row.offers.get(offer["id"], {}), offer)
            self.rows[holder][resource_id] = replace(row, offers=row.offers | {offer["id"]: patched})
            self._index(holder, resource_id)

    def lose(self, name: str, resource_id: str | None = None) -> None:
        if resource_id is None:
            for store in (self.rows, self.search_index, self.wide_offers):
                store.pop(name, None)
            return
        for rows in (self.rows, self.search_index):
            rows.get(name, {}).pop(resource_id, None)

    def snapshot(self) -> Snapshot:
        rows = [row for catalog in self.rows.values() for row in catalog.values()]
        rows.sort(key=lambda row: row.written, reverse=True)
        return Snapshot(
            rows,
            self._wide_offers_by_provider(),
            [row for each in self.search_index.values() for row in each.values()],
        )

    def _wide_offers_by_provider(self) -> dict[str, list[Json]]:
        by_provider: dict[str, list[Json]] = {}
        for name, offers in sorted(self.wide_offers.items()):
            for offer_id, offer in offers.items():
                by_provider.setdefault(self.wide_offer_providers[name, offer_id], []).append(offer)
        return by_provider

    def view(self, network: str | None = None, *, text: bool = False) -> dict[str, Listing]:
        """What a buyer sees of each catalog, from the rows or from the text index. May raise SearchFailed."""
        by_provider = self._wide_offers_by_provider()
        listings = {}
        for name, rows in (self.search_index if text else self.rows).items():
            found = [row for row in rows.values() if buyer.is_found(row, network)]
            if listing := buyer.listing(found, by_provider):
                listings[name] = listing
        return listings

    def search(self, network: str | None = None, *, text: bool = False) -> dict[str, list[str]]:
        """The resource ids that a buyer sees, by catalog."""
        return {name: sorted(listing.resources) for name, listing in self.view(network, text=text).items()}

    def differences(self, name: str, expected: Json | None, networks: Collection[str]) -> list[str]:
        """Lists how the catalog that buyers get under the id `name` differs from `expected`.

        The catalog must be in exactly `networks`, and active unless `expected` says `isActive: false`.
        With None for `expected`, nothing may be stored under the id, not even hidden rows.
        """
        expected = expected or {}
        rows, offers = self.rows.get(name, {}), expected.get("offers") or []
        resources, linked = _listed(expected), _offers_by_resource(offers)
        found = [f"resource {each} is extra or absent" for each in rows.keys() ^ resources.keys()]
        for each in rows.keys() & resources.keys():
            wanted = Row(resources[each], linked.get(each, {}), list(networks), _top(expected))
            found += [f"resource {each} {difference}" for difference in _row_differences(rows[each], wanted)]
        if self.wide_offers.get(name, {}) != {each["id"]: each for each in offers if not names_in(each)}:
            found.append("provider-wide offers differ")
        return [f"{name}: {each}" for each in (*found, *self._text_differences(name))]

    def _text_differences(self, name: str) -> Iterator[str]:
        """Text search must find what the rows hold. Inactive documents may stay, since a wipe leaves them."""
        rows, index = self.rows.get(name, {}), self.search_index.get(name, {})
        for resource_id, document in index.items():
            if _is_active(document) and document != rows.get(resource_id):
                yield f"text search still finds an old {resource_id}"
        for resource_id, row in rows.items():
            is_findable = resource_id in index and _is_active(index[resource_id])
            if _is_active(row) and _is_indexable(name, row) and not is_findable:
                yield f"text search does not find {resource_id}"


def _row_differences(row: Row, wanted: Row) -> Iterator[str]:
    if (row.resource, row.offers) != (wanted.resource, wanted.offers):
        yield "or its offers differ"
    if _is_active(row) != _is_active(wanted):
        yield "is on sale" if _is_active(row) else "is hidden"
    if set(row.networks) != set(wanted.networks):
        yield f"is in the networks {sorted(row.networks)}, not {sorted(wanted.networks)}"
    # The crawler may add these three fields where the publisher left them out.
    added = {key: row.top[key] for key in ("bppId", "bppUri", "isActive") if key in row.top}
    if {"isActive": True} | row.top != {"isActive": True} | added | wanted.top:
        yield "has other top-level fields"


def _is_active(row: Row) -> bool:
    """A flag that is no boolean makes searches fail, so buyers do not see that row either."""
    return row.top.get("isActive") is None or row.top["isActive"] is True


def _is_indexable(name: str, row: Row) -> bool:
    return bool(row.kind) and len((name + row.resource["id"]).encode()) <= _MAX_DOCUMENT_ID_BYTES


def _patch_unlisted(
    rows: dict[str, Row], listed: dict[str, Json], offers: dict[str, Json], top: Json
) -> None:
    """A MERGE also changes the offers and top-level fields on the rows that it does not list."""
    for resource_id, row in list(rows.items()):
        patched = {key: _patch(offer, offers.get(key, {})) for key, offer in row.offers.items()}
        if resource_id not in listed and (patched != row.offers or row.top != top):
            rows[resource_id] = replace(row, offers=patched, top=top)


def _offers_by_resource(offers: list[Json]) -> dict[str, dict[str, Json]]:
    linked: dict[str, dict[str, Json]] = {}
    for offer in offers:
        for resource_id in names_in(offer):
            linked.setdefault(resource_id, {})[offer["id"]] = offer
    return linked


def _top(catalog: Json) -> Json:
    return {key: value for key, value in catalog.items() if key not in ("resources", "offers")}


def _listed(catalog: Json) -> dict[str, Json]:
    return {each["id"]: each for each in catalog.get("resources") or [] if not is_stub(each)}


def _index_keys(catalog: Json) -> Iterator[str]:
    yield provider_of(catalog)
    for resource in catalog.get("resources") or []:
        attributes = member(resource, "resourceAttributes")
        yield catalog["id"] + resource["id"]
        yield as_text(attributes.get("@type"))
        yield as_text(attributes.get("@context"))
    for offer in catalog.get("offers") or []:
        yield offer["id"]


def _patch(target: Json, patch: Json) -> Json:
    """A JSON merge patch, except that a null is stored. Searches never return nulls."""
    patched = dict(target)
    for key, value in patch.items():
        patched[key] = _patch(member(target, key), value) if isinstance(value, dict) else value
    return patched
