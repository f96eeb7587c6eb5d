"""Requests to one URL: the pace, retries, and reading the reply."""

import logging
import time
from typing import NamedTuple

from urllib3 import HTTPHeaderDict

from crawlerd.net import inflate
from crawlerd.net.client import Client
from crawlerd.net.errors import Corrupt, Forbidden, NetError
from crawlerd.net.response import Response
from crawlerd.net.retry import LONGEST_PAUSE, backoff, retry_after
from crawlerd.net.target import REDIRECTS, Target, redirect_url
from crawlerd.site.config import Config
from crawlerd.site.pace import Limiter
from crawlerd.site.request import CrawlMetrics, FetchRequest, Progress
from crawlerd.site.rules.media import is_html, is_retryable_status, status_text
from crawlerd.site.rules.purpose import ROBOTS, Bodies, Purpose
from crawlerd.site.rules.urls import InvalidUrl, normalize_resolved, registrable_domain

_ACCEPT = (
    "text/html,application/xhtml+xml,application/xml;q=0.9,text/plain;q=0.8,application/json;q=0.8,*/*;q=0.5"
)


class Errand(NamedTuple):
    """A fetch that is under way."""

    request: FetchRequest
    progress: Progress
    limiter: Limiter


class Reply(NamedTuple):
    status: int
    headers: HTTPHeaderDict
    body: bytes | None
    """None if it was not wanted."""
    truncated: bool
    seconds: float

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_worth_retrying(self) -> bool:
        return (
            is_retryable_status(self.status) and retry_after(self.headers.get("Retry-After")) <= LONGEST_PAUSE
        )

    def redirect_from(self, url: str) -> str | None:
        """Returns where the reply leads, if it is a redirect. Raises InvalidUrl if that cannot be fetched."""
        locations = self.headers.getlist("Location") if self.status in REDIRECTS else []
        if not locations or not locations[0]:
            return None
        try:
            return normalize_resolved(redirect_url(url, locations[0]))
        except (Forbidden, InvalidUrl) as error:
            raise InvalidUrl(f"unusable redirect: {error}") from None


def standard_headers(user_agent: str) -> dict[str, str]:
    return {
        "User-Agent": user_agent,
        "Accept": _ACCEPT,
        "Accept-Language": "en",
        "Accept-Encoding": "gzip",
        "Cache-Control": "no-cache",
    }


class Wire:
    def __init__(self, config: Config, client: Client, metrics: CrawlMetrics, log: logging.Logger) -> None:
        self._config = config
        self._client = client
        self._metrics = metrics
        self._log = log
        self._headers = standard_headers(config.user_agent)

    def ask(self, errand: Errand, target: Target, headers: dict[str, str], purpose: Purpose) -> Reply:
        """Returns the URL's reply, after any retries. Raises NetError if there was none, or Postponed."""
        progress, wait = errand.progress, 0.0
        while True:
            is_last_try = progress.retries >= self._config.max_retries
            try:
                reply = self._attempt(errand, target, headers, purpose, wait)
                if is_last_try or not reply.is_worth_retrying:
                    return reply
            except NetError as error:
                self._log.debug("%s: %s %s", target.origin, error, error.detail)
                if is_last_try or not error.retryable:
                    raise
            progress.retries += 1
            wait = backoff(progress.retries, 0.5, 15, jitter=0.5)

    def _attempt(
        self, errand: Errand, target: Target, headers: dict[str, str], purpose: Purpose, wait: float
    ) -> Reply:
        config, site = self._config, registrable_domain(target.host)
        with errand.limiter.turn(site, config, wait, errand.request.patience) as turn:
            started, outcome = time.monotonic(), "error"
            deadline = started + config.fetch_timeout
            try:
                with self._client.open("GET", target, deadline, self._headers | headers) as response:
                    turn.status = response.status
                    turn.latency = time.monotonic() - started
                    if is_retryable_status(response.status):
                        turn.retry_after = retry_after(response.headers.get("Retry-After"))
                    body, truncated = self._body(response, purpose)
                reply = Reply(response.status, response.headers, body, truncated, time.monotonic() - started)
                outcome = _metric_label(purpose, reply)
                return reply
            finally:
                self._metrics.request(outcome, time.monotonic() - started)

    def _body(self, response: Response, purpose: Purpose) -> tuple[bytes | None, bool]:
        if not 200 <= response.status < 300:
            return None, False
        if not is_wanted(response.headers.get("Content-Type", ""), purpose, self._config):
            return None, False
        return read_body(response, purpose.byte_limit or self._config.max_response_bytes)


def is_wanted(content_type: str, purpose: Purpose, config: Config) -> bool:
    match purpose.bodies:
        case Bodies.KEPT_TYPES:
            return config.allows_content_type(content_type)
        case Bodies.HTML:
            return is_html(content_type)
    return True


def read_body(response: Response, limit: int) -> tuple[bytes, bool]:
    """Returns the first `limit` bytes after undoing Content-Encoding, and whether there were more."""
    # Compressed data can also go on for ever without giving any output.
    chunks = inflate.capped(response.chunks(), 2 * limit + 1024 * 1024, "the compressed body")
    encodings = response.headers.get("Content-Encoding", "").lower().replace(",", " ").split()
    for encoding in reversed(encodings[-2:]):
        if encoding in ("gzip", "x-gzip"):
            chunks = inflate.gunzipped(chunks)
        elif encoding == "deflate":
            chunks = inflate.deflated(chunks)
        elif encoding in ("br", "zstd", "compress"):
            raise Corrupt(f"the body is encoded as {encoding}, which was not asked for")
    return inflate.prefix(chunks, limit)


def _metric_label(purpose: Purpose, reply: Reply) -> str:
    if purpose is ROBOTS:
        return "robots"
    if reply.status == 304:
        return "not_modified"
    if reply.is_success and reply.body is None:
        return "filtered_type"
    return status_text(reply.status)
