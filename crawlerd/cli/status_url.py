"""Asks a crawler's public routes, for `crawlerd status --url`."""

import time
from typing import Any
from urllib.parse import urlencode

import orjson

from crawlerd.catalog.clients.signing import Signer
from crawlerd.catalog.selection import Selection
from crawlerd.config.settings import MIB, Settings
from crawlerd.errors import CrawlerdError
from crawlerd.net.client import Client, Egress
from crawlerd.net.errors import NetError
from crawlerd.net.inflate import capped
from crawlerd.net.target import RequestTarget

_REQUIRED_KEYS = {
    "status": {"catalogId", "entryVersion"},
    "feedback": {"time", "code", "catalogId", "count", "message", "url", "expected", "found", "fix"},
}


def ask_each(
    settings: Settings, url: str, route: str, chosen: Selection, key: tuple[str, str] | None, limit: int
) -> list[Any]:
    """Sends a request for each chosen node and catalog, since the routes take one of each."""
    replies = []
    for node in chosen.nodes:
        signer = Signer(node, *key) if key else None
        for catalog in chosen.catalogs or ("",):
            query = {"subscriberId": node, "catalogId": catalog, "limit": limit}
            replies.append(_ask(settings, url, route, query, signer))
    return replies


def _ask(settings: Settings, url: str, route: str, query: dict[str, object], signer: Signer | None) -> Any:
    try:
        base = RequestTarget.parse(url)
        prefix = base.path.rstrip("/").removesuffix("/status").removesuffix("/feedback") or "/crawl"
        target = base._replace(path=f"{prefix}/{route}?{urlencode(query)}")
        headers = {"Authorization": signer.authorization(b"", time.time())} if signer else {}
        deadline = time.monotonic() + settings.fetch_timeout_seconds
        with Client(egress=Egress.of(settings)).open("GET", target, deadline, headers) as response:
            body = b"".join(capped(response.chunks(), 256 * MIB, "the reply"))
        if response.status != 200:
            raise CrawlerdError(
                f"the crawler answered HTTP {response.status}: {body[:300].decode(errors='replace').strip()}"
            )
        reply = orjson.loads(body)
        if not _is_reply_of(route, reply):
            raise CrawlerdError(f"the reply is not a crawler's {route}; check --url")
        return reply
    except (NetError, orjson.JSONDecodeError) as error:
        raise CrawlerdError(f"no usable reply from the crawler: {error}") from None


def _is_reply_of(route: str, reply: object) -> bool:
    items = reply
    if route == "feedback" and isinstance(reply, dict):
        items = reply.get("items")
    if not isinstance(items, list):
        return False
    return all(isinstance(item, dict) and item.keys() >= _REQUIRED_KEYS[route] for item in items)
