"""A Discovery service's door: it checks and acknowledges a push, and applies it later."""

import base64
import hashlib
import json
import re
import threading
import time
from collections import deque

import orjson
from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey

from crawlerd.sandbox.row import Json
from crawlerd.sandbox.server import Answer, Handler, Reply, Request, Server
from crawlerd.sandbox.storage import Storage

PUSH_PATH = "/beckn/catalog/push"


def nack(status: int, code: str, message: str = "refused") -> Reply:
    return Reply.json({"message": {"status": "NACK", "error": {"code": code, "message": message}}}, status)


def verdict(catalog_id: str, status: str, code: str = "SCH_INVALID_GEOMETRY") -> Reply:
    """The reply of a synchronous service: ACCEPTED, PARTIAL or REJECTED."""
    errors = [] if status == "ACCEPTED" else [{"code": code, "message": "one shape skipped"}]
    return Reply.json(
        {"message": {"results": [{"catalogId": catalog_id, "status": status, "errors": errors}]}}
    )


class Discovery(Server):
    def __init__(self) -> None:
        self.max_bytes = 10 * 1024 * 1024
        self.signer_key: bytes | None = None
        """If set, a push must be signed with it."""
        self.script: deque[Handler | Answer | None] = deque()
        """Stands in for the next pushes, one each; None lets one through."""
        self.accepted: list[bytes] = []
        self._applied = 0
        self._storage = Storage()
        self.lock = threading.RLock()
        """Hold it to read `storage` while other threads do."""
        super().__init__()
        self.push_url = self.url + PUSH_PATH

    @property
    def storage(self) -> Storage:
        """The state once the queue has drained."""
        with self.lock:
            queued = [json.loads(body) for body in self.accepted[self._applied :]]
            self._applied += len(queued)
            # Pushes without an ordering key can overtake each other, so here they always do.
            keyed = [
                bool(each["context"].get("subscriberId") or each["context"].get("bppId")) for each in queued
            ]
            for push in [p for p, k in zip(queued, keyed, strict=True) if k]:
                self._storage.apply(push)
            for push in [p for p, k in zip(queued, keyed, strict=True) if not k][::-1]:
                self._storage.apply(push)
            return self._storage

    def pushes(self) -> list[Json]:
        return [json.loads(body) for body in self.accepted]

    def forget_pushes(self) -> None:
        """Applies the queue and empties it, for long runs."""
        _ = self.storage
        with self.lock:
            del self.accepted[: self._applied]
            self._applied = 0

    def lose_everything(self) -> None:
        with self.lock:
            self._storage, self._applied = Storage(self._storage.validates), len(self.accepted)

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
        if self.signer_key and not _is_signed(request, self.signer_key):
            return nack(401, "AUT_SIGNATURE_INVALID")
        if len(request.body) > self.max_bytes:
            return nack(400, "SCH_SCHEMA_VALIDATION_FAILED")
        try:
            context = orjson.loads(request.body).get("context")
        except (orjson.JSONDecodeError, AttributeError):
            return nack(400, "SCH_INVALID_JSON")
        if not isinstance(context, dict) or not (context.get("messageId") or context.get("transactionId")):
            return nack(400, "CTX_MISSING_FIELD")
        self.accepted.append(request.body)
        return Reply.json({"message": {"status": "ACK", "messageId": context.get("messageId")}})


def _is_signed(request: Request, key: bytes) -> bool:
    given = dict(re.findall(r'(\w+)="([^"]*)"', request.headers.get("authorization", "")))
    digest = base64.b64encode(hashlib.blake2b(request.body).digest()).decode()
    try:
        text = f"(created): {given['created']}\n(expires): {given['expires']}\ndigest: BLAKE-512={digest}"
        VerifyKey(key).verify(text.encode(), base64.b64decode(given["signature"]))
    except (KeyError, ValueError, BadSignatureError):
        return False
    return (
        given["keyId"].count("|") == 2
        and int(given["created"]) - 30 <= time.time() <= int(given["expires"]) + 30
    )
