"""What Discovr does with a push after acknowledging it, quirks included, so that a careless crawler fails."""

from dataclasses import dataclass, field, replace
from typing import Any

Json = dict[str, Any]

_CATALOG_KEYS = {
    "id",
    "descriptor",
    "provider",
    "resources",
    "offers",
    "isActive",
    "validity",
    "bppId",
    "bppUri",
}


@dataclass(frozen=True)
class Row:
    """There is no catalog record: each resource carries its offers, networks and top-level fields."""

    resource: Json
    offers: dict[str, Json]
    networks: list[str]
    top: Json

    @property
    def kind(self) -> object:
        return (self.resource.get("resourceAttributes") or {}).get("@type")


@dataclass
class Storage:
    validates: bool = True
    rows: dict[str, dict[str, Row]] = field(default_factory=dict)
    wide_offers: dict[str, dict[str, Json]] = field(default_factory=dict)
    search_index: dict[str, dict[str, Row]] = field(default_factory=dict)
    discarded: list[Json] = field(default_factory=list)

    def apply(self, push: Json) -> None:
        message = push.get("message", {})
        directives = {each.get("catalogId"): each for each in message.get("publishDirectives", [])}
        for catalog in message.get("catalogs", []):
            directive = directives.get(catalog.get("id"), {})
            if self.validates and not _is_valid(catalog, directive):
                self.discarded.append(push)
                continue
            networks = directive.get("visibleTo") or push["context"].get("networkId") or []
            full = str(directive.get("updateMode")).upper() == "FULL"
            self._store(catalog, [networks] if isinstance(networks, str) else networks, full=full)

    def _store(self, catalog: Json, networks: list[str], *, full: bool) -> None:
        name = catalog["id"]
        top = {key: value for key, value in catalog.items() if key not in ("resources", "offers")}
        listed = {each["id"]: each for each in catalog.get("resources") or [] if not _is_stub(each)}
        offers = {each["id"]: each for each in catalog.get("offers") or []}
        if full:
            self.rows[name], self.wide_offers[name] = {}, {}
        rows, index = self.rows.setdefault(name, {}), self.search_index.setdefault(name, {})
        before = dict(rows)
        for resource_id, row in before.items():
            patched = {key: offer | offers.get(key, {}) for key, offer in row.offers.items()}
            if resource_id not in listed and (patched != row.offers or row.top != top):
                rows[resource_id] = replace(row, offers=patched, top=top)
        for resource_id, resource in listed.items():
            kept = before[resource_id].offers if resource_id in before else {}
            rows[resource_id] = Row(
                resource, {k: v for k, v in kept.items() if k not in offers}, networks, top
            )
        for offer in offers.values():
            self._attach(offer, catalog, listed)

        if full:
            kinds = [row.kind for row in rows.values()]
            self.search_index[name] = index = {
                key: row for key, row in index.items() if row.kind not in kinds
            }
        index.update({key: row for key, row in rows.items() if before.get(key) is not row and row.kind})

    def _attach(self, offer: Json, catalog: Json, listed: dict[str, Json]) -> None:
        if not offer.get("resourceIds") and (catalog.get("provider") or {}).get("id"):
            self.wide_offers.setdefault(catalog["id"], {})[offer["id"]] = offer
        for resource_id in offer.get("resourceIds") or []:
            if resource_id in listed:
                self.rows[catalog["id"]][resource_id].offers[offer["id"]] = offer
                continue
            for rows in self.rows.values():  # in any catalog; and if in none, the link is lost for good
                if row := rows.get(resource_id):
                    rows[resource_id] = replace(row, offers=row.offers | {offer["id"]: offer})

    def search(self, network: str | None = None, *, text: bool = False) -> dict[str, list[str]]:
        """The resource ids that a buyer sees, by catalog, from the rows or from the text index."""
        found = {}
        for name, rows in (self.search_index if text else self.rows).items():
            shown = {
                resource_id: row
                for resource_id, row in rows.items()
                if row.top.get("isActive") is not False and (network is None or network in row.networks)
            }
            offered = [resource_id for resource_id, row in shown.items() if row.offers]
            if visible := offered or (list(shown) if self.wide_offers.get(name) else []):
                found[name] = sorted(visible)
        return found

    def differences(self, name: str, expected: Json | None) -> list[str]:
        """How what is stored under an id differs from a catalog, or from nothing at all."""
        expected = expected or {}
        rows, offers = self.rows.get(name, {}), expected.get("offers") or []
        resources = {each["id"]: each for each in expected.get("resources") or [] if not _is_stub(each)}
        found = [f"{name}: resource {each} is extra or absent" for each in rows.keys() ^ resources.keys()]
        linked: dict[str, dict[str, Json]] = {}
        for offer in offers:
            for resource_id in offer.get("resourceIds") or []:
                linked.setdefault(resource_id, {})[offer["id"]] = offer
        top = {key: value for key, value in expected.items() if key not in ("resources", "offers")}
        for each in rows.keys() & resources.keys():
            if (rows[each].resource, rows[each].offers) != (resources[each], linked.get(each, {})):
                found.append(f"{name}: resource {each} or its offers differ")
            if any(rows[each].top.get(key) != value for key, value in top.items()):
                found.append(f"{name}: the top-level fields on {each} differ")
        if self.wide_offers.get(name, {}) != {
            each["id"]: each for each in offers if not each.get("resourceIds")
        }:
            found.append(f"{name}: provider-wide offers differ")
        for each, row in self.search_index.get(name, {}).items():
            if row.top.get("isActive") is not False and (
                each not in rows or rows[each].resource != row.resource
            ):
                found.append(f"{name}: text search still finds an old {each}")
        return found


def _is_stub(resource: Json) -> bool:
    attributes = set(resource.get("resourceAttributes") or ()) - {"@type", "@context"}
    return not (resource.get("descriptor") or {}).get("name") and not attributes


def _is_valid(catalog: Json, directive: Json) -> bool:
    return (
        {"id", "descriptor", "provider"} <= catalog.keys() <= _CATALOG_KEYS | {"publishDirectives"}
        and ("resources" in catalog or "offers" in catalog)
        and directive.get("catalogType", "REGULAR") in ("MASTER", "REGULAR")
    )
