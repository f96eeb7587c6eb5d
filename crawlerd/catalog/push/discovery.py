"""Sends messages to Discovery."""

import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import orjson

from crawlerd.catalog.clients.signing import Signer
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.push.messages import Message, PushIdentity, RequestContext, classify
from crawlerd.catalog.push.throttle import Throttle
from crawlerd.config.settings import Settings
from crawlerd.db.queue import Lease
from crawlerd.db.sql import Queryable
from crawlerd.metrics import Metrics
from crawlerd.net.client import Client, Egress
from crawlerd.net.errors import NetError, Unreachable
from crawlerd.net.inflate import prefix
from crawlerd.net.retry import retry_after
from crawlerd.net.target import RequestTarget
from crawlerd.text import format_time

_MAX_REPLY_BYTES = 1024 * 1024
_GATEWAY_GAVE_UP = (502, 504)


class UnknownOutcome(Fault):
    """A request got no clear answer, so Discovery may have applied it, or may do so later."""


def signer_of(settings: Settings) -> Signer | None:
    if not settings.signing_key:
        return None
    return Signer(settings.participant_id, settings.signing_key_id, settings.signing_key)


def _new_context() -> RequestContext:
    return RequestContext(uuid.uuid4(), uuid.uuid4(), format_time(datetime.now(UTC)))


class Discovery:
    def __init__(self, settings: Settings, metrics: Metrics, throttle: Throttle) -> None:
        # Discovery keeps pushes in order only under a non-empty bppId.
        self.sender = PushIdentity(
            settings.participant_id or "crawlerd", settings.bpp_uri, settings.max_push_bytes
        )
        self._target = RequestTarget.parse(settings.discovery_push_url)
        self._timeout = settings.fetch_timeout_seconds
        self._signer = signer_of(settings)
        self._client = Client(egress=Egress.of(settings))
        self._throttle = throttle
        self._metrics = metrics
        self._bytes = metrics.catalog_bytes.labels("pushed")
        self._accepted = metrics.pushes.labels("accepted")

    def send(self, message: Message, lease: Lease, last_check: Callable[[], None]) -> Fault | None:
        """Returns a warning or None, and raises any other Fault. `last_check` runs after all waiting."""
        with self._throttle.turn(lease):
            body = message.body(self.sender, _new_context())
            headers = {"Content-Type": "application/json"}
            if lease.traceparent:
                headers["traceparent"] = lease.traceparent
            if self._signer:
                headers["Authorization"] = self._signer.authorization(body, time.time())
            last_check()
            started = time.monotonic()
            remark = self._post(body, headers, message.discovery_id, started + self._timeout)
        self._metrics.push.observe(time.monotonic() - started)
        if remark and remark.severity != "warning":
            self._metrics.pushes.labels("failed" if remark.transient else "refused").inc()
            raise remark
        self._accepted.inc()
        self._bytes.inc(len(body))
        return remark

    def _post(self, body: bytes, headers: dict[str, str], discovery_id: str, deadline: float) -> Fault | None:
        try:
            with self._client.open("POST", self._target, deadline, headers, body) as response:
                reply, _ = prefix(response.chunks(), _MAX_REPLY_BYTES)
        except NetError as error:
            kind = Fault if isinstance(error, Unreachable) else UnknownOutcome
            return kind("discovery_unavailable", f"no reply from Discovery: {error}", detail=error.detail)
        if response.status in _GATEWAY_GAVE_UP:
            return UnknownOutcome("discovery_unavailable", f"Discovery answered HTTP {response.status}")
        return classify(
            response.status, reply, discovery_id, retry_after(response.headers.get("Retry-After"))
        )


class DryRunDiscovery(Discovery):
    """Notes what would be sent, and sends nothing."""

    def __init__(self, settings: Settings, db: Queryable) -> None:
        super().__init__(settings, Metrics(), Throttle(settings, db))
        self.requests: list[dict[str, Any]] = []

    def send(self, message: Message, lease: Lease, last_check: Callable[[], None]) -> None:
        last_check()
        catalog = orjson.loads(message.catalog)
        self.requests.append(
            {
                "action": message.purpose,
                "catalogId": message.discovery_id,
                "updateMode": message.mode,
                "isActive": catalog.get("isActive") is not False,
                "visibleTo": message.visible_to,
                "resources": len(catalog.get("resources", ())),
                "bytes": len(message.body(self.sender, _new_context())),
            }
        )
