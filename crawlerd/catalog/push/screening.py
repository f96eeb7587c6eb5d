"""Leaves out of a push the offers that would show on other sellers' goods.

Discovr checks no ownership. It attaches an offer to the resources that the offer names, in whichever catalog they
are, and shows a provider-wide offer on every catalog with the same provider id. So:

- An offer may name another catalog's resource only if master catalogs alone have that id, or if the operator trusts
  the publisher. The catalog with the resource is the *host*, and the catalog with the offer is its *dependent*.
- Only the owner of a provider id may send provider-wide offers.
- An inactive catalog sends neither kind of offer.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from crawlerd.catalog.formats.content import is_nameless, is_provider_wide, provider_id
from crawlerd.catalog.formats.faults import Fault, about
from crawlerd.catalog.formats.jsonio import Json, dump
from crawlerd.catalog.formats.scope import is_rightful
from crawlerd.catalog.push.harm import MAX_EXPANDED_BYTES

MAX_OUTSIDERS = 20_000
"""The most resources of other catalogs that one catalog's offers may name."""


class Seller(NamedTuple):
    node_id: str
    is_master: bool
    is_trusted: bool
    """The operator lets this publisher's offers name any catalog's resources."""


class Survey(NamedTuple):
    """A catalog, with those of its offers that could show on other catalogs."""

    catalog: Json
    is_active: bool
    own: set[str]
    """The resources that Discovery will store."""
    wide_offers: set[str]
    outside_offers: set[str]
    """The offers that name anything other than a resource in `own`."""
    outsiders: set[str]
    """The resource ids that offers name and that are not in `own`."""


@dataclass(frozen=True)
class Neighbours:
    """The other catalogs in Discovery that one catalog's offers could show on. Resource and offer ids are hashed."""

    provider_owner: str | None = None
    provider_users: Sequence[str] = ()
    """Some of the other publishers whose catalogs have the same provider id."""
    masters: Mapping[int, Sequence[str]] = field(default_factory=dict)
    ordinary: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """For each resource id that catalogs other than masters have, those of them that could host an offer."""
    taken: frozenset[tuple[str, int]] = frozenset()
    """Pairs of a host and an offer id that the host itself, or another of its dependents, uses."""

    def hosts_of(self, name: int) -> list[str]:
        return [*self.masters.get(name, ()), *self.ordinary.get(name, ())]


class Link(NamedTuple):
    """An offer on the resources of another catalog, its host."""

    host: str
    offer: int
    version: int
    paths: Sequence[int] = ()


WideOffers = Literal["none", "sent", "withheld"]


class Screened(NamedTuple):
    catalog: Json
    """The content to send. This is the very object that was surveyed if nothing was left out."""
    wide_offers: WideOffers
    links: list[Link]
    held_back: str | None
    warnings: list[Fault]


def name_hash(name: str | bytes) -> int:
    data = name.encode() if isinstance(name, str) else name
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


def owns_by_name(node_id: str, provider: str) -> bool:
    return provider == node_id or is_rightful(node_id, provider)


def survey(catalog: Json, is_active: bool | None) -> Survey:
    """Finds the offers that could show on other catalogs. `is_active`, unless None, overrides the catalog's flag."""
    own = {each["id"] for each in catalog.get("resources", ()) if not is_nameless(each)}
    wide, outside, outsiders = set[str](), set[str](), set[str]()
    for offer in catalog.get("offers", ()):
        if is_provider_wide(offer):
            wide.add(offer["id"])
            continue
        for name in offer["resourceIds"]:
            if not isinstance(name, str) or name not in own:
                outside.add(offer["id"])
                outsiders.update(as_names([name]))
    active = catalog.get("isActive", True) if is_active is None else is_active
    return Survey(catalog, active, own, wide, outside, outsiders - own)


def as_names(values: Iterable[object]) -> list[str]:
    """The values that Discovery reads as ids, which are strings and whole numbers, as text."""
    return [str(each) for each in values if isinstance(each, str) or type(each) is int]


def _may_link(surveyed: Survey, seller: Seller) -> bool:
    """Whether the catalog's offers may name other catalogs' resources.

    A master's offers may not, because two masters that name each other's resources would re-push each other for ever.
    """
    return surveyed.is_active and not seller.is_master and len(surveyed.outsiders) <= MAX_OUTSIDERS


def linkable_outsiders(surveyed: Survey, seller: Seller) -> list[int]:
    """Hashes of the outside resource ids that may be sent if a master has them, or if the publisher is trusted."""
    return sorted(map(name_hash, surveyed.outsiders)) if _may_link(surveyed, seller) else []


def screen(surveyed: Survey, seller: Seller, neighbours: Neighbours) -> Screened:
    """Leaves out whatever would show on other sellers' goods."""
    wide_offers = _decide_wide_offers(surveyed, seller, neighbours)
    left_out = set() if wide_offers == "sent" else surveyed.wide_offers
    if not surveyed.outside_offers and not left_out:
        return Screened(surveyed.catalog, wide_offers, [], None, [])
    offer_filter = _OfferFilter(surveyed, seller, neighbours)
    offers = []
    for offer in surveyed.catalog["offers"]:
        if offer["id"] in surveyed.outside_offers:
            offers += offer_filter.filter(offer)
        elif offer["id"] not in left_out:
            offers.append(offer)
    warnings = list(offer_filter.warnings())
    if wide_offers == "withheld":
        message = "provider-wide offers are left out, since the provider's id belongs to another node"
        warnings += about("provider_taken", message, surveyed.wide_offers)
    catalog = surveyed.catalog | {"offers": offers}
    return Screened(catalog, wide_offers, offer_filter.links, _held_back(surveyed, warnings), warnings)


def _held_back(surveyed: Survey, warnings: list[Fault]) -> str | None:
    """Says in one line what was left out of a push, for the status and the journal."""
    reasons = [f"{each.message} ({each.found})" for each in warnings]
    if not surveyed.is_active and (surveyed.wide_offers or surveyed.outsiders):
        reasons.append("offers that show on other catalogs are left out while this one is inactive")
    return "; ".join(reasons) or None


def _decide_wide_offers(surveyed: Survey, seller: Seller, neighbours: Neighbours) -> WideOffers:
    """Only a provider's owner may send provider-wide offers, and only from an active catalog.

    Discovery shows them on every catalog of the provider, even while their own catalog is inactive.
    """
    if not surveyed.wide_offers or not surveyed.is_active:
        return "none"
    if neighbours.provider_owner in (None, seller.node_id):
        return "sent"
    if owns_by_name(seller.node_id, provider_id(surveyed.catalog) or ""):
        return "sent"
    return "withheld"


def provider_shared(provider: str | None) -> Fault:
    message = "several nodes use this provider id, and its first user's provider-wide offers show on all their catalogs"
    return Fault("provider_shared", message, found=provider)


def _paths(value: Json, prefix: str = "") -> Iterator[str]:
    """The keys that a JSON merge patch cannot take away by leaving them out."""
    for key, item in value.items():
        if item is not None:
            yield (path := f"{prefix}\0{key}")
            if isinstance(item, dict):
                yield from _paths(item, path)


class _OfferFilter:
    """Decides which of an offer's `resourceIds` may be sent, for offers that name resources outside their catalog."""

    def __init__(self, surveyed: Survey, seller: Seller, neighbours: Neighbours) -> None:
        self.links: list[Link] = []
        self._surveyed = surveyed
        self._seller = seller
        self._neighbours = neighbours
        self._foreign: set[str] = set()
        self._clashing: set[str] = set()
        self._copied_bytes = 0

    def filter(self, offer: Json) -> list[Json]:
        """Returns the offer with its allowed ids, or no offer: without any ids it would be provider-wide."""
        names = as_names(offer["resourceIds"])
        if len(names) < len(offer["resourceIds"]):
            self._foreign.add("a value that is no id")
        offer_hash = name_hash(offer["id"])
        outside = {name for name in names if name not in self._surveyed.own}
        allowed = {name for name in outside if self._may_name(name, offer["id"], offer_hash)}
        refused = outside - allowed
        kept = [name for name in names if name not in refused]
        if not kept:
            return []
        sent = offer | {"resourceIds": kept}
        if allowed:
            self._link(sent, offer_hash, allowed)
        return [sent]

    def warnings(self) -> Iterator[Fault]:
        yield from about(
            "foreign_resource", "names of resources outside the catalog are left out", self._foreign
        )
        message = "offers are kept off another catalog's resources, since their ids are in use there"
        yield from about("offer_id_taken", message, self._clashing)

    def _may_name(self, name: str, offer_id: str, offer_hash: int) -> bool:
        if not self._surveyed.is_active:
            return False
        hashed = name_hash(name)
        if not self._may_reach(hashed):
            self._foreign.add(name)
            return False
        if any((host, offer_hash) in self._neighbours.taken for host in self._neighbours.hosts_of(hashed)):
            self._clashing.add(offer_id)
            return False
        return True

    def _may_reach(self, name: int) -> bool:
        if not _may_link(self._surveyed, self._seller):
            return False
        is_only_a_masters = name in self._neighbours.masters and name not in self._neighbours.ordinary
        return is_only_a_masters or self._seller.is_trusted

    def _link(self, sent: Json, offer_hash: int, outside: set[str]) -> None:
        text = dump(sent)
        hosts = set[str]()
        for hashed in map(name_hash, outside):
            holders = self._neighbours.hosts_of(hashed)
            hosts.update(holders)
            self._copied_bytes += len(text) * max(1, len(holders))
        if self._copied_bytes > MAX_EXPANDED_BYTES:
            message = (
                f"Discovery would have to copy offer {sent['id']} to too many resources of other catalogs"
            )
            raise Fault("offer_too_wide", message, expected=f"at most {MAX_EXPANDED_BYTES} bytes of copies")
        version, paths = name_hash(text), [name_hash(each) for each in (*_paths(sent), *outside)]
        self.links += [Link(host, offer_hash, version, paths) for host in sorted(hosts)]
