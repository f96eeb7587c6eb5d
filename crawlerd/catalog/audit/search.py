"""The HTTP client for Discovery's search service."""

import time
import uuid
from collections.abc import Sequence
from urllib.parse import parse_qsl, urlencode, urlsplit

import orjson

from crawlerd.catalog.audit import readback
from crawlerd.catalog.audit.readback import FoundContent, Rows, View
from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.push.discovery import signer_of
from crawlerd.config.settings import MIB, Settings
from crawlerd.errors import CrawlerdError
from crawlerd.metrics import Metrics
from crawlerd.net.client import Client, Egress
from crawlerd.net.errors import NetError
from crawlerd.net.inflate import prefix
from crawlerd.net.retry import retry_after
from crawlerd.net.target import RequestTarget

_MAX_REPLY_BYTES = 32 * MIB


class SearchFailed(CrawlerdError):
    """A search gave no usable reply. The message never holds the URL, which is a secret."""

    def __init__(self, cause: str, wait: float = 0.0) -> None:
        super().__init__(f"Discovery's search failed: {cause}")
        self.wait = wait


class SearchClient:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._url = urlsplit(settings.discovery_read_url)
        self._timeout = settings.fetch_timeout_seconds
        self._signer = signer_of(settings)
        self._client = Client(egress=Egress.of(settings))
        self._requests = metrics.audit_requests

    def ask(self, wanted: Sequence[Rows]) -> dict[str, FoundContent]:
        """Searches for these rows, which must all have the same view. Raises SearchFailed."""
        return self._search(readback.filter_intent(wanted), wanted[0].view)

    def ask_text(self, text: str, view: View) -> dict[str, FoundContent]:
        return self._search({"textSearch": text}, view)

    def _search(self, intent: Json, view: View) -> dict[str, FoundContent]:
        try:
            found = _read(self._get(intent, view))
        except SearchFailed:
            self._requests.labels("failed").inc()
            raise
        self._requests.labels("ok").inc()
        return found

    def _get(self, intent: Json, view: View) -> bytes:
        body = orjson.dumps(readback.request(intent, view, str(uuid.uuid4()), str(uuid.uuid4())))
        headers = {"Content-Type": "application/json"}
        if self._signer:
            headers["Authorization"] = self._signer.authorization(body, time.time())
        query = dict(parse_qsl(self._url.query)) | readback.parameters(view)
        target = RequestTarget.parse(self._url._replace(query=urlencode(query)).geturl())
        try:
            with self._client.open(
                "GET", target, time.monotonic() + self._timeout, headers, body
            ) as response:
                reply, is_cut = prefix(response.chunks(), _MAX_REPLY_BYTES)
        except NetError as error:
            raise SearchFailed(str(error)) from None
        if response.status != 200:
            wait = retry_after(response.headers.get("Retry-After"))
            raise SearchFailed(f"it answered HTTP {response.status}", wait)
        if is_cut:
            raise SearchFailed(f"its reply has more than {_MAX_REPLY_BYTES} bytes")
        return reply


def _read(reply: bytes) -> dict[str, FoundContent]:
    try:
        found = readback.read_reply(jsonio.parse(reply))
    except Fault as fault:
        raise SearchFailed(f"its reply cannot be read ({fault.message})") from None
    if found is None:
        raise SearchFailed(
            "its reply has no list of catalogs; discoveryReadUrl should end in /beckn/discover"
        )
    return found
