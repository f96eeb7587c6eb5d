"""A Discovery service's push route, which checks and acknowledges a push, and applies it later."""

import json
import threading
from collections import deque

import orjson

from crawlerd.sandbox.protocol import is_signed, nack
from crawlerd.sandbox.row import Json
from crawlerd.sandbox.search import Search
from crawlerd.sandbox.server import Answer, Handler, Reply, Request, Server
from crawlerd.sandbox.storage import Snapshot, Storage

PUSH_PATH = "/beckn/catalog/push"


def verdict(catalog_id: str, status: str, code: str = "SCH_INVALID_GEOMETRY") -> Reply:
    """The reply of a synchronous service: ACCEPTED, PARTIAL or REJECTED."""
    errors = [] if status == "ACCEPTED" else [{"code": code, "message": "one shape skipped"}]
    return Reply.json(
        {"message": {"results": [{"catalogId": catalog_id, "status": status, "errors": errors}]}}
    )


class Discovery(Server):
    def __init__(self) -> None:
        self.max_bytes = 10 * 1024 * 1024
        self.refresh_seconds = 0.0
        """How long a text document escapes deletion by a FULL. In Discovr it is 5 s."""
        self._arrivals: dict[str, float] = {}
        self.signer_key: bytes | None = None
        """If set, every push must be signed with this key."""
        self.script: deque[Handler | Answer | None] = deque()
        """Answers for the next pushes, in order. None handles that push normally."""
        self.accepted: list[bytes] = []
        self._applied = 0
        self._storage = Storage()
        self._lags = False
        self._search: Search | None = None
        self.lock = threading.RLock()
        """Hold this lock to read `storage` while other threads use the service."""
        super().__init__()
        self.push_url = self.url + PUSH_PATH

    def serve_search(self, dsn: str) -> Search:
        """Starts the search service, once. It needs a Postgres only to evaluate jsonpath."""
        with self.lock:
            if self._search is None:
                self._search = Search(dsn, self._snapshot)
            return self._search

    def _snapshot(self) -> Snapshot:
        with self.lock:
            return self.storage.snapshot()

    def close(self) -> None:
        if self._search:
            self._search.close()
        super().close()

    @property
    def lags(self) -> bool:
        """While true, the pushes that are acknowledged stay in the queue."""
        return self._lags

    @lags.setter
    def lags(self, lags: bool) -> None:
        with self.lock:
            _ = self.storage  # Applies the pushes that were acknowledged before the lag.
            self._lags = lags

    @property
    def storage(self) -> Storage:
        """The state once the queue has drained, or as it was when a lag began."""
        with self.lock:
            if self._lags:
                return self._storage
            queued = [json.loads(body) for body in self.accepted[self._applied :]]
            self._applied += len(queued)
            # Discovr may reorder pushes that have no ordering key, so the sandbox always reverses them.
            keyed = [
                bool(each["context"].get("subscriberId") or each["context"].get("bppId")) for each in queued
            ]
            for push in [p for p, k in zip(queued, keyed, strict=True) if k]:
                arrived = self._arrivals.pop(str(push["context"].get("messageId")), 0.0)
                self._storage.apply(push, arrived, self.refresh_seconds if arrived else 0.0)
            for push in [p for p, k in zip(queued, keyed, strict=True) if not k][::-1]:
                self._storage.apply(push)
            return self._storage

    def pushes(self) -> list[Json]:
        return [json.loads(body) for body in self.accepted]

    def forget_pushes(self) -> None:
        """Applies the queued pushes and discards their bodies, so that a long run does not grow."""
        _ = self.storage
        with self.lock:
            del self.accepted[: self._applied]
            self._applied = 0

    def lose_everything(self) -> None:
        with self.lock:
            self._storage, self._applied = Storage(self._storage.validates), len(self.accepted)

    def lose(self, catalog_id: str, resource_id: str | None = None) -> None:
        """Silently drops one catalog, or one of its rows."""
        with self.lock:
            self.storage.lose(catalog_id, resource_id)

    def handle(self, request: Request) -> Answer:
        if (request.method, request.path) != ("POST", PUSH_PATH):
            return Reply(404)
        with self.lock:
            scripted = self.script.popleft() if self.script else None
        if scripted is None:
            return self.accept(request)
        return scripted(request) if callable(scripted) else scripted

    def accept_and_drop(self, request: Request) -> Answer:
        self.accept(request)
        return ()

    def accept(self, request: Request) -> Reply:
        reply = self._acknowledge(request)
        if reply.status == 200:
            self.accepted.append(request.body)
        return reply

    def accept_and_lose(self, request: Request) -> Reply:
        """Answers as `accept` does, but the push never reaches the queue."""
        return self._acknowledge(request)

    def _acknowledge(self, request: Request) -> Reply:
        if self.signer_key and not is_signed(request, self.signer_key):
            return nack(401, "AUT_SIGNATURE_INVALID")
        if len(request.body) > self.max_bytes:
            return nack(400, "SCH_SCHEMA_VALIDATION_FAILED")
        try:
            context = orjson.loads(request.body).get("context")
        except (orjson.JSONDecodeError, AttributeError):
            return nack(400, "SCH_INVALID_JSON")
        if not isinstance(context, dict) or not (context.get("messageId") or context.get("transactionId")):
            return nack(400, "CTX_MISSING_FIELD")
        if self.refresh_seconds:
            self._arrivals[str(context.get("messageId"))] = request.time
        return Reply.json({"message": {"status": "ACK", "messageId": context.get("messageId")}})
