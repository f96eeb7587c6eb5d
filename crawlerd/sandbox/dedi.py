"""A registry that answers DeDi lookups and network queries, and classic lookups."""

import math
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import orjson

from crawlerd.sandbox.server import Answer, Reply, Request, Server


class Dedi(Server):
    def __init__(self) -> None:
        self.keys: dict[tuple[str, str], dict[str, Any]] = {}
        self.networks: dict[str, dict[str, dict[str, Any]]] = {}
        self.page_size = 100
        super().__init__()

    def add_key(self, node_id: str, key_id: str, public_key: str, **fields: object) -> None:
        details = {
            "subscriber_id": node_id,
            "url": f"https://{node_id}/beckn",
            "signing_public_key": public_key,
        }
        self.keys[node_id, key_id] = {"record_id": key_id, "state": "live", "details": details, **fields}

    def enlist(self, network: str, node_id: str, *index_urls: str) -> None:
        meta = {"catalog_index_urls": [{"url": url} for url in index_urls]}
        record = {"state": "live", "details": {"subscriber_id": node_id}, "meta": meta}
        self.networks.setdefault(network, {})[node_id] = record

    def handle(self, request: Request) -> Answer:
        match [unquote(part) for part in request.path.split("/")[1:]]:
            case ["lookup", node_id, "subscribers.beckn.one", key_id] if (node_id, key_id) in self.keys:
                return Reply.json({"message": "ok", "data": self.keys[node_id, key_id]})
            case ["lookup"] if request.method == "POST":
                return Reply.json(self._classic(orjson.loads(request.body)))
            case ["query", *name] if "/".join(name) in self.networks:
                number = int(parse_qs(urlsplit(request.target).query).get("page", ["1"])[0])
                return Reply.json({"message": "ok", "data": self._page("/".join(name), number)})
        return Reply.json({"message": "not found"}, 404)

    def _classic(self, query: dict[str, str]) -> list[dict[str, str]]:
        record = self.keys.get((query["subscriber_id"], query["key_id"]))
        if record is None:
            return []
        status = "SUBSCRIBED" if record["state"] == "live" else "UNSUBSCRIBED"
        return [{**record["details"], "key_id": query["key_id"], "status": status}]

    def _page(self, network: str, number: int) -> dict[str, object]:
        records, size = list(self.networks[network].values()), self.page_size
        return {
            "total_records": len(records),
            "total_pages": math.ceil(len(records) / size),
            "page_number": number,
            "page_size": size,
            "records": records[(number - 1) * size : number * size],
        }
