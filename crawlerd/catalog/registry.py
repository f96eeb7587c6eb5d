"""The registry client: key lookups behind one cache, and network listings."""

import threading
import time
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import orjson

from crawlerd.catalog.rules import keys, listing
from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.keys import PublicKey, no_verdict
from crawlerd.catalog.rules.wire import is_path_safe
from crawlerd.config.settings import MIB, PUBLIC_DEDI, Settings
from crawlerd.metrics import Metrics
from crawlerd.net.client import Client, Egress
from crawlerd.net.errors import NetError
from crawlerd.net.inflate import capped
from crawlerd.net.retry import backoff, retry_after
from crawlerd.net.target import Target

_MAX_REPLY_BYTES = 8 * MIB
_MAX_PAGES = 1000
_MAX_CACHED_KEYS = 50_000
_NOT_FOUND = object()


class Registry:
    """The registry's URL is the operator's own, so it gets no address guard."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._base = settings.registry_url or PUBLIC_DEDI
        self._client = Client(egress=Egress.of(settings))
        self._lock = threading.Lock()
        self._cache: dict[tuple[str, str], tuple[float, PublicKey]] = {}
        self._asking: dict[tuple[str, str], Future[PublicKey]] = {}

    def cached_key(self, node_id: str, key_id: str, max_age: float = float("inf")) -> PublicKey | None:
        fetched, key = self._cache.get((node_id, key_id), (0.0, None))
        if key and time.monotonic() - fetched < min(max_age, key.lifetime, self._settings.registry_cache_ttl):
            return key
        return None

    def key(
        self, node_id: str, key_id: str, max_age: float = float("inf"), *, retry: bool = True
    ) -> PublicKey:
        """A usable key, or the Fault that says why there is none. Threads share one request for one key."""
        if not is_path_safe(node_id) or not is_path_safe(key_id):
            raise keys.unknown_key(node_id, key_id)
        name = (node_id, key_id)
        with self._lock:
            if key := self.cached_key(node_id, key_id, max_age):
                return key
            first = name not in self._asking
            answer = self._asking.setdefault(name, Future())
        if first:
            try:
                answer.set_result(self._refresh(name, retry))
            except BaseException as error:
                answer.set_exception(error)
            finally:
                with self._lock:
                    del self._asking[name]
        return answer.result()

    def network(self, network_id: str) -> tuple[listing.Listing, bool]:
        """Who is listed, and whether every page was read; only a whole listing shows who is not."""
        segments = network_id.split("/")
        if not all(map(is_path_safe, segments)):
            raise no_verdict("cannot be asked for this network id")
        base = self._settings.dedi_registry_url or self._base
        url = f"{base}/query/{'/'.join(quote(each, safe='') for each in segments)}"
        records: list[Any] = []
        pages_seen, query = set[bytes](), ""
        for number in range(1, _MAX_PAGES + 1):
            if (reply := self._ask(url + query, retry=True)) is _NOT_FOUND:
                raise no_verdict("does not know this network")
            page = listing.read_page(reply)
            if (text := orjson.dumps(page.records)) in pages_seen:
                break
            pages_seen.add(text)
            records += page.records
            if not page.has_more(number, len(records)):
                return listing.read_records(records), True
            if not page.records:
                break
            query = f"?page={number + 1}" + (f"&page_size={page.size}" if page.size else "")
        return listing.read_records(records), False

    def _refresh(self, name: tuple[str, str], retry: bool) -> PublicKey:
        asked_at = time.monotonic()
        try:
            key = self._look_up(*name, retry)
        except Fault as fault:
            if not fault.transient:
                self._cache.pop(name, None)
            raise
        with self._lock:
            if len(self._cache) >= _MAX_CACHED_KEYS:
                self._cache.clear()
            self._cache[name] = (asked_at, key)
        return key

    def _look_up(self, node_id: str, key_id: str, retry: bool) -> PublicKey:
        if self._settings.registry_id == "registry":
            reply = self._ask(
                f"{self._base}/lookup", retry, orjson.dumps({"subscriber_id": node_id, "key_id": key_id})
            )
            if reply is _NOT_FOUND:
                raise no_verdict("answered HTTP 404", "check plugins.registry.config.url")
            return keys.read_classic_key(reply, node_id, key_id, datetime.now(UTC))
        path = f"{quote(node_id, safe='')}/subscribers.beckn.one/{quote(key_id, safe='')}"
        if (reply := self._ask(f"{self._base}/lookup/{path}", retry)) is _NOT_FOUND:
            raise keys.unknown_key(node_id, key_id)
        allowed = self._settings.registry_allowed_network_ids
        return keys.read_dedi_key(reply, node_id, key_id, allowed, datetime.now(UTC))

    def _ask(self, url: str, retry: bool, body: bytes | None = None) -> Any:
        settings, failures = self._settings, 0
        retries = (settings.registry_retry_max or 4) if retry else 0
        while True:
            try:
                status, asked_wait, reply = self._request(url, body)
                if status in (200, 404):
                    answer = orjson.loads(reply) if status == 200 else _NOT_FOUND
                    self._metrics.registry_requests.labels("ok").inc()
                    return answer
                fault = no_verdict(f"answered HTTP {status}")
                retryable = status == 429 or (status >= 500 and status != 501)
            except NetError as error:
                fault, asked_wait = no_verdict("gave no usable reply", f"{error} {error.detail}"), 0.0
                retryable = error.retryable
            except orjson.JSONDecodeError:
                fault, retryable = no_verdict("did not answer with JSON"), False
            self._metrics.registry_requests.labels("failed").inc()
            failures += 1
            if not retryable or failures > retries or asked_wait > settings.registry_retry_wait_max:
                fault.retry_after = asked_wait if retryable else 0.0
                raise fault
            wait = backoff(failures, settings.registry_retry_wait_min, settings.registry_retry_wait_max)
            time.sleep(max(wait, asked_wait))

    def _request(self, url: str, body: bytes | None) -> tuple[int, float, bytes]:
        deadline = time.monotonic() + (
            self._settings.registry_timeout or self._settings.fetch_timeout_seconds
        )
        headers = {"Accept": "application/json"} | ({"Content-Type": "application/json"} if body else {})
        method = "POST" if body else "GET"
        with self._client.open(method, Target.parse(url), deadline, headers, body, replay=True) as response:
            reply = b"".join(capped(response.chunks(), _MAX_REPLY_BYTES, "the reply"))
            return response.status, retry_after(response.headers.get("Retry-After")), reply
