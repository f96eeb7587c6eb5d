"""The registry client: key lookups behind one cache, and network listings."""

import threading
import time
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson
from cachetools import LRUCache

from crawlerd.backoff import backoff
from crawlerd.catalog.clients import listing
from crawlerd.catalog.clients.pauses import Pauses
from crawlerd.catalog.formats import keys
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import is_path_safe
from crawlerd.catalog.formats.keys import PublicKey, registry_unavailable
from crawlerd.config.settings import MIB, PUBLIC_DEDI, Settings
from crawlerd.errors import without_traceback
from crawlerd.metrics import Metrics
from crawlerd.net.client import Client, Egress
from crawlerd.net.errors import NetError
from crawlerd.net.inflate import capped
from crawlerd.net.retry import retry_after
from crawlerd.net.target import RequestTarget

_MAX_REPLY_BYTES = 8 * MIB
_MAX_PAGES = 1000
_MAX_CACHED_KEYS = 50_000
_DEFAULT_RETRIES = 4
_NOT_FOUND = object()
_SERVER = "the registry"


class _CachedKey(NamedTuple):
    key: PublicKey
    asked_at: float


class _RequestFailed(Exception):
    """A request to the registry failed. `retryable` says whether a retry could succeed."""

    def __init__(self, fault: Fault, *, retryable: bool, was_sent: bool = True) -> None:
        super().__init__()
        self.fault = fault
        self.retryable = retryable
        self.was_sent = was_sent


class Registry:
    """Asks the registry for keys and listings. The operator sets its URL, so the address guard does not apply."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._base = settings.registry_url or PUBLIC_DEDI
        self._client = Client(egress=Egress.of(settings))
        self._pauses = Pauses()
        self._lock = threading.RLock()
        self._cache: LRUCache[tuple[str, str], _CachedKey] = LRUCache(_MAX_CACHED_KEYS)
        self._in_flight: dict[tuple[str, str], Future[PublicKey | Fault]] = {}

    def cached_key(self, node_id: str, key_id: str, max_age: float = float("inf")) -> PublicKey | None:
        with self._lock:
            cached = self._cache.get((node_id, key_id))
        if cached is None:
            return None
        longest = min(max_age, cached.key.lifetime, self._settings.registry_cache_ttl)
        if time.monotonic() - cached.asked_at >= longest:
            return None
        return cached.key

    def key(
        self, node_id: str, key_id: str, max_age: float = float("inf"), *, retry: bool = True
    ) -> PublicKey:
        """Returns a usable key, or raises the Fault that says why not. Threads share one request for a key."""
        if not is_path_safe(node_id) or not is_path_safe(key_id):
            raise keys.unknown_key(node_id, key_id)
        name = (node_id, key_id)
        with self._lock:
            if key := self.cached_key(node_id, key_id, max_age):
                return key
            is_first = name not in self._in_flight
            answer = self._in_flight.setdefault(name, Future())
        if is_first:
            try:
                answer.set_result(self._refresh(name, retry))
            except BaseException as error:
                answer.set_exception(error)
            finally:
                with self._lock:
                    del self._in_flight[name]
        try:
            result = answer.result()
        finally:
            del answer  # Otherwise this frame, the future and a bug's traceback would form a reference cycle.
        if isinstance(result, Fault):
            raise result.copy()
        return result

    def network(self, network_id: str) -> tuple[listing.Listing, bool]:
        """Returns the network's publishers, and whether every page was read."""
        records, is_whole = self._records(network_id)
        return listing.read_records(records), is_whole

    def key_id(self, network_id: str, node_id: str, public_key: str) -> str | None:
        """Returns the id under which the network lists a subscriber's public key."""
        return listing.key_id_in(self._records(network_id)[0], node_id, public_key)

    def _records(self, network_id: str) -> tuple[list[Any], bool]:
        segments = network_id.split("/")
        if not all(map(is_path_safe, segments)):
            raise registry_unavailable("cannot be asked for this network id")
        base = self._settings.dedi_registry_url or self._base
        url = f"{base}/query/{'/'.join(quote(each, safe='') for each in segments)}"
        records: list[Any] = []
        seen, totals, query = set[bytes](), set[int | None](), ""
        for number in range(1, _MAX_PAGES + 1):
            reply = self._ask(url + query, retry=True)
            if reply is _NOT_FOUND:
                raise registry_unavailable("does not know this network")
            page = listing.read_page(reply)
            new = set(map(orjson.dumps, page.records)) - seen
            seen |= new
            records += page.records
            totals.add(page.total)
            if not page.has_more(number, len(seen)):
                # Pages have no cursor, so a record can fall between two of them while the network changes.
                is_whole = totals <= {None, len(seen)} and (bool(new) or number == 1)
                return records, is_whole
            if not new:
                break  # The registry ignores the page parameter.
            query = f"?page={number + 1}"
            if page.size:
                query += f"&page_size={page.size}"
        return records, False

    def _refresh(self, name: tuple[str, str], retry: bool) -> PublicKey | Fault:
        asked_at = time.monotonic()
        try:
            key = self._look_up(*name, retry)
        except Fault as fault:
            if not fault.transient:
                with self._lock:
                    self._cache.pop(name, None)
            return without_traceback(fault)
        with self._lock:
            self._cache[name] = _CachedKey(key, asked_at)
        return key

    def _look_up(self, node_id: str, key_id: str, retry: bool) -> PublicKey:
        if self._settings.registry_id == "registry":
            reply = self._ask(
                f"{self._base}/lookup", retry, orjson.dumps({"subscriber_id": node_id, "key_id": key_id})
            )
            if reply is _NOT_FOUND:
                raise registry_unavailable("answered HTTP 404", "check plugins.registry.config.url")
            return keys.read_classic_key(reply, node_id, key_id, datetime.now(UTC))
        path = f"{quote(node_id, safe='')}/subscribers.beckn.one/{quote(key_id, safe='')}"
        reply = self._ask(f"{self._base}/lookup/{path}", retry)
        if reply is _NOT_FOUND:
            raise keys.unknown_key(node_id, key_id)
        allowed = self._settings.registry_allowed_network_ids
        return keys.read_dedi_key(reply, node_id, key_id, allowed, datetime.now(UTC))

    def _ask(self, url: str, retry: bool, body: bytes | None = None) -> Any:
        """Returns the reply's JSON, or _NOT_FOUND for a 404. Raises a Fault once no retry is left."""
        shortest, longest = self._settings.registry_retry_wait_min, self._settings.registry_retry_wait_max
        retries = self._settings.registry_retry_max or _DEFAULT_RETRIES
        failures = 0
        while True:
            try:
                answer = self._ask_once(url, body)
            except _RequestFailed as failed:
                self._metrics.registry_requests.labels("failed").inc(failed.was_sent)
                failures += 1
                asked_wait = failed.fault.retry_after
                if not retry or not failed.retryable or failures > retries or asked_wait > longest:
                    raise failed.fault from None
                time.sleep(max(backoff(failures, shortest, longest), asked_wait))
            else:
                self._metrics.registry_requests.labels("ok").inc()
                return answer

    def _ask_once(self, url: str, body: bytes | None) -> Any:
        try:
            with self._pauses.turn(_SERVER):
                status, asked_wait, reply = self._request(url, body)
                if status == 429 or (status == 503 and asked_wait):
                    raise _RequestFailed(self._pauses.begin(_SERVER, asked_wait), retryable=True)
        except Fault as paused:
            raise _RequestFailed(paused, retryable=True, was_sent=False) from None
        except NetError as error:
            fault = registry_unavailable("gave no usable reply", f"{error} {error.detail}")
            raise _RequestFailed(fault, retryable=error.retryable) from None
        if status == 404:
            return _NOT_FOUND
        if status != 200:
            retryable = status >= 500 and status != 501
            raise _RequestFailed(registry_unavailable(f"answered HTTP {status}"), retryable=retryable)
        try:
            return orjson.loads(reply)
        except orjson.JSONDecodeError:
            raise _RequestFailed(registry_unavailable("did not answer with JSON"), retryable=False) from None

    def _request(self, url: str, body: bytes | None) -> tuple[int, float, bytes]:
        timeout = self._settings.registry_timeout or self._settings.fetch_timeout_seconds
        deadline = time.monotonic() + timeout
        method, headers = "GET", {"Accept": "application/json"}
        if body:
            method = "POST"
            headers["Content-Type"] = "application/json"
        with self._client.open(
            method, RequestTarget.parse(url), deadline, headers, body, replay=True
        ) as response:
            reply = b"".join(capped(response.chunks(), _MAX_REPLY_BYTES, "the reply"))
            return response.status, retry_after(response.headers.get("Retry-After")), reply
