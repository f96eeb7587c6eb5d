"""Keeps content that would stall Discovery out of a push.

Discovr acknowledges every push before it stores it, and all pushes share one queue. So one catalog that Discovr
cannot store can stall every seller.

| Content                                             | Rule                                  | Function        |
|-----------------------------------------------------|---------------------------------------|-----------------|
| U+0000                                              | Park the catalog                      | `check_text`    |
| A name too long for a database index                | Park the catalog                      | `check`         |
| An isActive that is not a boolean                   | Convert it, or else park the catalog  | `check`         |
| Too many items, or copies of offers, in one request | Split the push, or else park          | `part_limit`    |
| Over 100 @types, each an index of the text search   | Park the catalog                      | `check_types`   |
| A request that hides or wipes                       | Send none of the publisher's text     | `plain_catalog` |
"""

from collections.abc import Collection, Iterator

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Fields
from crawlerd.catalog.formats.jsonio import Json, dump
from crawlerd.catalog.push.split import Load

MAX_NAME_BYTES = 2000
"""The longest name that is sent. Discovr's database indexes take about 2,700 bytes."""
MAX_ITEMS_PER_PART = 32_000
"""The most resources, and the most offers, in a request. Each is one of a query's 65,535 possible parameters."""
MAX_EXPANDED_BYTES = 64_000_000
"""The most bytes of rows that a request may write. Discovr holds all rows in memory, each with its offers."""
MAX_SPLIT_GROWTH = 10
"""Repeating offers may make the parts of a push this many times as large as the catalog."""

MAX_TYPES = 100

_NUL = b"\\u0000"
_SAFE_NAME_CHARACTERS = 300
"""A name of this many characters fits, in any script and beside the longest catalog id."""


def part_limit(max_bytes: int) -> Load:
    return Load(max_bytes, MAX_ITEMS_PER_PART, MAX_ITEMS_PER_PART, MAX_EXPANDED_BYTES)


def plain_catalog(discovery_id: str, node_id: str) -> Json:
    """An empty catalog with none of the publisher's text, so that no Discovery can find it invalid."""
    descriptor = {"name": node_id}
    provider = {"id": node_id, "descriptor": descriptor}
    return {"id": discovery_id, "descriptor": descriptor, "provider": provider, "resources": []}


def is_storable(discovery_id: str) -> bool:
    """Discovery cannot store an id with U+0000, and even a request to wipe such an id would stall it."""
    return "\0" not in discovery_id


def check(catalog: Json, discovery_id: str, *, keeps_own_flag: bool) -> Json:
    """Returns the catalog with isActive as a boolean or absent. Raises a Fault if the catalog cannot be sent.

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
        if len(resource["id"]) > _SAFE_NAME_CHARACTERS:
            yield "a resource's id with the catalog's", resource["id"], id_bytes
        attributes = resource.get("resourceAttributes")
        if not isinstance(attributes, dict):
            continue
        for key in ("@type", "@context"):
            name = attributes.get(key, "")
            if not isinstance(name, str) or len(name) > _SAFE_NAME_CHARACTERS:
                yield f"a resource's {key}", name, 0
    for offer in catalog.get("offers", ()):
        if len(offer["id"]) > _SAFE_NAME_CHARACTERS:
            yield "an offer's id", offer["id"], 0


def check_types(types: Collection[str]) -> None:
    if len(types) > MAX_TYPES:
        raise Fault(
            "too_many_types", "each @type becomes an index of Discovery's text search", found=len(types)
        )


def check_text(text: bytes) -> None:
    """Raises if the JSON of a request holds U+0000, which Discovery's database cannot store."""
    if _NUL not in text:
        return
    position = text.replace(b"\\\\", b"__").find(_NUL)
    if position >= 0:
        around = text[max(0, position - 60) : position + 30].decode(errors="ignore")
        raise Fault("nul_character", "a string or a key holds the character U+0000", found=around)
