"""What the pages of a DeDi network query say. No I/O."""

from typing import Any, NamedTuple

import orjson

from crawlerd.catalog.rules.keys import details_of, no_verdict, word
from crawlerd.catalog.rules.wire import Fields, is_path_safe
from crawlerd.net.target import MAX_URL_BYTES
from crawlerd.text import is_printable

Listing = dict[str, list[str]]
"""The index URLs of each live subscriber, in the order listed."""


class Page(NamedTuple):
    records: list[Any]
    number: int | None
    pages: int | None
    size: int | None
    total: int | None

    def has_more(self, number: int, seen: int) -> bool:
        if self.pages is not None:
            return (self.number or number) < self.pages
        return self.total is not None and seen < self.total


def read_page(reply: Any) -> Page:
    data = reply.get("data") if isinstance(reply, dict) else None
    if not isinstance(data, dict):
        raise no_verdict("answered without data")
    if "records" not in data and "registries" in data:
        raise no_verdict("lists registries under this id; a network id has the form namespace/registry")
    fields = Fields(data)
    # Taking a strange reply for an empty network would hide every shop in it.
    if not isinstance(data.get("records"), list | None) or (
        "records" not in data and fields.count("total_records") != 0
    ):
        raise no_verdict("answered without data.records")
    counters = (fields.count(name) for name in ("page_number", "total_pages", "page_size", "total_records"))
    return Page(data.get("records") or [], *counters)


def read_records(records: list[Any]) -> Listing:
    listing: dict[str, dict[str, None]] = {}
    for record in records:
        subscriber = (details_of(record) or {}).get("subscriber_id")
        if isinstance(subscriber, str) and is_path_safe(subscriber) and word(record.get("state")) == "live":
            meta = record.get("meta")
            urls = _index_urls(meta.get("catalog_index_urls") if isinstance(meta, dict) else None)
            listing.setdefault(subscriber.strip(), {}).update(dict.fromkeys(urls))
    return {subscriber: list(urls) for subscriber, urls in listing.items()}


def _index_urls(value: object) -> list[str]:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{", '"')):
        try:
            value = orjson.loads(value)
        except orjson.JSONDecodeError:
            return []
    items = value if isinstance(value, list) else [value]
    texts = (item.get("url") if isinstance(item, dict) else item for item in items)
    urls = (text.strip() for text in texts if isinstance(text, str))
    return [url for url in urls if url and len(url) <= MAX_URL_BYTES and is_printable(url)]
