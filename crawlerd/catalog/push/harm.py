"""What may be sent to Discovery.

Discovr acknowledges every push and checks no ownership, and all pushes share one queue. So signed content can
stall every seller, or change a rival's goods. These rules stand between a revision and its requests:

| Content                                              | Rule                       | Where            |
|------------------------------------------------------|----------------------------|------------------|
| U+0000, or a name too long for a database index      | Park                       | `check`          |
| Too many items, or copies of offers, in one request  | Split, or else park        | `part_limit`     |
| An isActive that is no boolean                       | Send one, or else park     | `check`          |
| An offer that names another catalog's resource       | Leave out, but for masters | `screen`         |
| A provider-wide offer                                | Owners only, while active  | `screen`         |
| An edit that Discovery would skip in a MERGE         | Send a FULL                | `is_nameless`    |
| Ids and values that searches stumble over            | Warn                       | `search_hazards` |
| A hide or a wipe                                     | No text of the publisher's | `plain_catalog`  |
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from crawlerd.catalog.formats.content import is_nameless, is_provider_wide, provider_id
from crawlerd.catalog.formats.faults import Fault, about
from crawlerd.catalog.formats.index import Fields
from crawlerd.catalog.formats.jsonio import Json, dump
from crawlerd.catalog.formats.scope import is_rightful
from crawlerd.catalog.push.split import Load
from crawlerd.text import parse_time

MAX_NAME_BYTES = 2000
"""The longest name that is sent. Discovr's database indexes take about 2,700 bytes."""
MAX_SEARCHABLE_ID_BYTES = 511
MAX_ITEMS_PER_PART = 32_000
"""The most resources, and the most offers, in a request. Discovr binds each, and Postgres takes 65,535."""
MAX_EXPANDED_BYTES = 64_000_000
"""The most bytes of rows that a request may write. Discovr holds all in memory, each with its offers."""
MAX_SPLIT_GROWTH = 10
"""Repeating offers may make the parts of a push this many times as large as the catalog."""
MAX_OUTSIDERS = 20_000
"""The most resources of other catalogs that one catalog's offers may name."""

_NUL = b"\\u0000"
_ALWAYS_SHORT = 300
"""A name of this many characters fits, in any script and beside the longest catalog id."""


class Seller(NamedTuple):
    node_id: str
    is_master: bool
    is_trusted: bool
    """The operator lets its offers name any catalog's resources."""


class Survey(NamedTuple):
    """What in a catalog reaches beyond it."""

    catalog: Json
    is_active: bool
    own: set[str]
    """The resources that Discovery will store."""
    wide_offers: set[str]
    stray_offers: set[str]
    """The offers that name anything other than a resource in `own`."""
    outsiders: set[str]


@dataclass(frozen=True)
class Neighbours:
    """What other catalogs have in Discovery that bears on one catalog's offers. Names are hashes."""

    provider_owner: str | None = None
    provider_users: Sequence[str] = ()
    """Some of the other nodes whose catalogs have the same provider id."""
    masters: Mapping[int, Sequence[str]] = field(default_factory=dict)
    ordinary: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """For each name that ordinary catalogs have, the ones among them that could host an offer."""
    taken: frozenset[tuple[str, int]] = frozenset()
    """Pairs of a host and an offer id that the host itself, or another of its dependents, uses."""

    def hosts_of(self, name: int) -> list[str]:
        return [*self.masters.get(name, ()), *self.ordinary.get(name, ())]


class Link(NamedTuple):
    """An offer on the resources of another catalog, its host."""

    host: str
    offer: int
    version: int


WideOffers = Literal["none", "sent", "withheld"]


class Screened(NamedTuple):
    catalog: Json
    """What may be sent. It is the surveyed object itself if nothing had to change."""
    wide_offers: WideOffers
    links: list[Link]
    held_back: str | None
    warnings: list[Fault]


def name_hash(name: str | bytes) -> int:
    data = name.encode() if isinstance(name, str) else name
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


def part_limit(most_bytes: int) -> Load:
    return Load(most_bytes, MAX_ITEMS_PER_PART, MAX_ITEMS_PER_PART, MAX_EXPANDED_BYTES)


def plain_catalog(discovery_id: str, node_id: str) -> Json:
    """An empty catalog with none of the publisher's text, so that no Discovery can find it invalid."""
    descriptor = {"name": node_id}
    provider = {"id": node_id, "descriptor": descriptor}
    return {"id": discovery_id, "descriptor": descriptor, "provider": provider, "resources": []}


def is_storable(discovery_id: str) -> bool:
    """Discovery holds nothing under an id with U+0000, and even a wipe of one would stall it."""
    return "\0" not in discovery_id


def owns_by_name(node_id: str, provider: str) -> bool:
    return provider == node_id or is_rightful(node_id, provider)


def check(catalog: Json, discovery_id: str, *, keeps_own_flag: bool) -> Json:
    """Returns the catalog with a boolean isActive or none, or raises the Fault that parks it.

    Without `keeps_own_flag`, the push replaces the catalog's isActive anyway.
    """
    for what, name, extra_bytes in _indexed_names(catalog, len(discovery_id.encode())):
        size = len(name.encode() if isinstance(name, str) else dump(name)) + extra_bytes
        if size > MAX_NAME_BYTES:
            expected = f"at most {MAX_NAME_BYTES} bytes"
            raise Fault("name_too_long", f"{what} has {size} bytes", expected=expected, found=name)
    if not keeps_own_flag or isinstance(catalog.get("isActive", True), bool):
        return catalog
    try:
        flag = Fields(catalog).flag("isActive")
    except Fault:
        found = dump(catalog["isActive"]).decode()
        raise Fault("bad_active_flag", "the catalog's isActive is no boolean", found=found) from None
    rest = {key: value for key, value in catalog.items() if key != "isActive"}
    return rest if flag is None else rest | {"isActive": flag}


def _indexed_names(catalog: Json, id_bytes: int) -> Iterator[tuple[str, object, int]]:
    """The names that may be too long, each with the bytes that Discovery indexes beside it."""
    yield "provider.id", catalog["provider"].get("id"), 0
    for resource in catalog.get("resources", ()):
        if len(resource["id"]) > _ALWAYS_SHORT:
            yield "a resource's id with the catalog's", resource["id"], id_bytes
        attributes = resource.get("resourceAttributes")
        if not isinstance(attributes, dict):
            continue
        for key in ("@type", "@context"):
            name = attributes.get(key, "")
            if not isinstance(name, str) or len(name) > _ALWAYS_SHORT:
                yield f"a resource's {key}", name, 0
    for offer in catalog.get("offers", ()):
        if len(offer["id"]) > _ALWAYS_SHORT:
            yield "an offer's id", offer["id"], 0


def check_text(text: bytes) -> None:
    """Raises if the JSON of a request holds U+0000, which Discovery's database cannot store."""
    if _NUL not in text:
        return
    position = text.replace(b"\\\\", b"__").find(_NUL)
    if position >= 0:
        around = text[max(0, position - 60) : position + 30].decode(errors="ignore")
        raise Fault("nul_character", "a string or a key holds the character U+0000", found=around)


def survey(catalog: Json, is_active: bool | None) -> Survey:
    """Finds what in a checked catalog reaches beyond it. `is_active`, unless None, overrides its own flag."""
    own = {each["id"] for each in catalog.get("resources", ()) if not is_nameless(each)}
    wide, stray, outsiders = set[str](), set[str](), set[str]()
    for offer in catalog.get("offers", ()):
        if is_provider_wide(offer):
            wide.add(offer["id"])
            continue
        for name in offer["resourceIds"]:
            if not isinstance(name, str) or name not in own:
                stray.add(offer["id"])
                outsiders.update(as_names([name]))
    active = catalog.get("isActive", True) if is_active is None else is_active
    return Survey(catalog, active, own, wide, stray, outsiders - own)


def as_names(values: Iterable[object]) -> list[str]:
    """The values that Discovery reads as ids, which are strings and whole numbers, as text."""
    return [str(each) for each in values if isinstance(each, str) or type(each) is int]


def _may_link(found: Survey, seller: Seller) -> bool:
    """Whether the catalog's offers may name other catalogs' resources.

    A master's may not, since two that extend each other would be pushed again in turn for ever.
    """
    return found.is_active and not seller.is_master and len(found.outsiders) <= MAX_OUTSIDERS


def wanted_outsiders(found: Survey, seller: Seller) -> list[int]:
    """The outside names that a catalog may send if a master has them, or if its node is trusted."""
    return sorted(map(name_hash, found.outsiders)) if _may_link(found, seller) else []


def screen(found: Survey, seller: Seller, neighbours: Neighbours) -> Screened:
    """Leaves out whatever would show on other sellers' goods."""
    wide_offers = _fate_of_wide_offers(found, seller, neighbours)
    left_out = set() if wide_offers == "sent" else found.wide_offers
    if not found.stray_offers and not left_out:
        return Screened(found.catalog, wide_offers, [], None, [])
    sieve = _Sieve(found, seller, neighbours)
    offers = []
    for offer in found.catalog["offers"]:
        if offer["id"] in found.stray_offers:
            offers += sieve.sift(offer)
        elif offer["id"] not in left_out:
            offers.append(offer)
    warnings = list(sieve.warnings())
    if wide_offers == "withheld":
        message = "provider-wide offers are left out, since the provider's id belongs to another node"
        warnings += about("provider_taken", message, found.wide_offers)
    catalog = found.catalog | {"offers": offers}
    return Screened(catalog, wide_offers, sieve.links, _held_back(found, warnings), warnings)


def _held_back(found: Survey, warnings: list[Fault]) -> str | None:
    """Says in one line what was left out of a push, for the status and the journal."""
    reasons = [f"{each.message} ({each.found})" for each in warnings]
    if not found.is_active and (found.wide_offers or found.outsiders):
        reasons.append("offers that show on other catalogs are left out while this one is inactive")
    return "; ".join(reasons) or None


def _fate_of_wide_offers(found: Survey, seller: Seller, neighbours: Neighbours) -> WideOffers:
    """Only a provider's owner may send provider-wide offers, and only from an active catalog.

    Discovery shows them on every catalog of the provider, even while their own catalog is inactive.
    """
    if not found.wide_offers or not found.is_active:
        return "none"
    if neighbours.provider_owner in (None, seller.node_id):
        return "sent"
    if owns_by_name(seller.node_id, provider_id(found.catalog) or ""):
        return "sent"
    return "withheld"


def provider_shared(provider: str | None) -> Fault:
    message = "several nodes use this provider id, and its first user's provider-wide offers show on all their catalogs"
    return Fault("provider_shared", message, found=provider)


class _Sieve:
    """Decides, for each offer that names something outside its catalog, which of its names may be sent."""

    def __init__(self, found: Survey, seller: Seller, neighbours: Neighbours) -> None:
        self.links: list[Link] = []
        self._found = found
        self._seller = seller
        self._neighbours = neighbours
        self._foreign: set[str] = set()
        self._clashing: set[str] = set()
        self._copied_bytes = 0

    def sift(self, offer: Json) -> list[Json]:
        """The offer with the names that it may keep, or nothing: with no name it would be provider-wide."""
        names = as_names(offer["resourceIds"])
        if len(names) < len(offer["resourceIds"]):
            self._foreign.add("a value that is no id")
        offer_hash = name_hash(offer["id"])
        outside = {name for name in names if name not in self._found.own}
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
        if not self._found.is_active:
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
        if not _may_link(self._found, self._seller):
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
        version = name_hash(text)
        self.links += [Link(host, offer_hash, version) for host in sorted(hosts)]


def search_hazards(catalog: Json, now: datetime) -> Iterator[Fault]:
    """Content that Discovery stores, and that its searches then fail on or never show."""
    bytes_left = MAX_SEARCHABLE_ID_BYTES - len(catalog["id"].encode())
    piped, long, with_array, rated = [], [], [], []
    for resource in catalog.get("resources", ()):
        name, attributes = resource["id"], resource.get("resourceAttributes")
        if "|" in name:
            piped.append(name)
        if len(name.encode()) > bytes_left:
            long.append(name)
        if isinstance(attributes, dict) and isinstance(attributes.get("@context"), list):
            with_array.append(name)
        if type(resource.get("rating")) in (int, float):
            rated.append(name)
    yield from about("pipe_in_id", "a search that finds a resource with | in its id fails", piped)
    yield from about("long_id", "text search does not find resources with such long ids", long)
    yield from about(
        "context_array", "searches never return a resource whose @context is an array", with_array
    )
    yield from about("numeric_rating", "searches never return a resource whose rating is a number", rated)
    validity = catalog.get("validity")
    end = parse_time(validity.get("endDate")) if isinstance(validity, dict) else None
    if end and end < now:
        yield Fault(
            "validity_ended", "searches hide a catalog whose validity has ended", found=end.isoformat()
        )
