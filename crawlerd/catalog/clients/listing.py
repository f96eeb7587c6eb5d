"""Parses the pages of a DeDi network query into each publisher's index URLs."""

from typing import Any, NamedTuple

import orjson

from crawlerd.catalog.formats.index import Fields, is_path_safe
from crawlerd.catalog.formats.keys import details_of, normalized, registry_unavailable
from crawlerd.net.target import MAX_URL_BYTES
from crawlerd.text import is_printable

Listing = dict[str, list[str]]
"""The index URLs of each live subscriber, in the order listed."""


class ListingPage(NamedTuple):
    records: list[Any]
    number: int | None
    pages: int | None
    size: int | None
    total: int | None

    def has_more(self, number: int, seen: int) -> bool:
        if self.pages is not None:
            return (self.number or number) < self.pages
        return self.total is not None and seen < self.total


def read_page(reply: Any) -> ListingPage:
    data = reply.get("data") if isinstance(reply, dict) else None
    if not isinstance(data, dict):
        raise registry_unavailable("answered without data")
    if "records" not in data and "registries" in data:
        raise registry_unavailable(
            "lists registries under this id; a network id has the form namespace/registry"
        )
    fields = Fields(data)
    records, total = data.get("records"), fields.count("total_records")
    # If an unexpected reply counted as an empty network, every catalog of the network would be hidden.
    is_explicit = "records" in data or total == 0
    if not is_explicit or not isinstance(records, list | None):
        raise registry_unavailable("answered without data.records")
    return ListingPage(
        records or [],
        number=fields.count("page_number"),
        pages=fields.count("total_pages"),
        size=fields.count("page_size"),
        total=total,
    )


def read_records(records: list[Any]) -> Listing:
    listing: dict[str, dict[str, None]] = {}
    for record in records:
        subscriber = (details_of(record) or {}).get("subscriber_id")
        if not isinstance(subscriber, str) or not is_path_safe(subscriber):
            continue
        if normalized(record.get("state")) not in ("live", "active"):
            continue
        meta = record.get("meta")
        urls = _index_urls(meta.get("catalog_index_urls")) if isinstance(meta, dict) else []
        listing.setdefault(subscriber.strip(), {}).update(dict.fromkeys(urls))
    return {subscriber: list(urls) for subscriber, urls in listing.items()}


def key_id_in(records: list[Any], node_id: str, public_key: str) -> str | None:
    for record in records:
        details = details_of(record) or {}
        if (details.get("subscriber_id"), details.get("signing_public_key")) == (node_id, public_key):
            return str(record.get("record_id") or "")
    return None


def _index_urls(value: object) -> list[str]:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{", '"')):
        try:
            value = orjson.loads(value)
        except orjson.JSONDecodeError:
            return []
    items = value if isinstance(value, list) else [value]
    return [url for url in map(_usable_url, items) if url]


def _usable_url(item: object) -> str | None:
    text = item.get("url") if isinstance(item, dict) else item
    if not isinstance(text, str):
        return None
    url = text.strip()
    if len(url) > MAX_URL_BYTES or not is_printable(url):
        return None
    return url
