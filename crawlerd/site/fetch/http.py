"""Sends the HTTP request for one URL at its site's pace, retries it, and reads the reply."""

import logging
import time
from dataclasses import dataclass

from crawlerd.backoff import backoff
from crawlerd.net.client import Client
from crawlerd.net.errors import NetError
from crawlerd.net.response import Response
from crawlerd.net.retry import retry_after
from crawlerd.net.target import RequestTarget
from crawlerd.site.config import Config
from crawlerd.site.fetch.pace import Limiter
from crawlerd.site.fetch.reply import Reply, with_body, without_body
from crawlerd.site.fetch.request import CrawlMetrics, FetchRequest, Progress
from crawlerd.site.formats.media import is_html, is_retryable_status, status_text
from crawlerd.site.formats.urls import registrable_domain
from crawlerd.site.model.purpose import ROBOTS, Bodies, Purpose

_ACCEPT = (
    "text/html,application/xhtml+xml,application/xml;q=0.9,text/plain;q=0.8,application/json;q=0.8,*/*;q=0.5"
)


@dataclass(slots=True)
class FetchState:
    """A fetch that is under way."""

    request: FetchRequest
    progress: Progress
    limiter: Limiter
    seconds: float = 0.0
    """How long the last request took."""


def standard_headers(user_agent: str) -> dict[str, str]:
    return {
        "User-Agent": user_agent,
        "Accept": _ACCEPT,
        "Accept-Language": "en",
        "Accept-Encoding": "gzip",
        "Cache-Control": "no-cache",
    }


class Requester:
    def __init__(self, config: Config, client: Client, metrics: CrawlMetrics, log: logging.Logger) -> None:
        self._config = config
        self._client = client
        self._metrics = metrics
        self._log = log
        self._headers = standard_headers(config.user_agent)

    def send(
        self, state: FetchState, target: RequestTarget, headers: dict[str, str], purpose: Purpose
    ) -> Reply:
        """Returns the URL's reply, after any retries. Raises NetError if there was none, or Postponed."""
        progress, wait = state.progress, 0.0
        while True:
            is_last_try = progress.retries >= self._config.max_retries
            try:
                reply = self._attempt(state, target, headers, purpose, wait)
                if is_last_try or not reply.is_worth_retrying:
                    return reply
            except NetError as error:
                self._log.debug("%s: %s %s", target.origin, error, error.detail)
                if is_last_try or not error.retryable:
                    raise
            progress.retries += 1
            wait = backoff(progress.retries, 0.5, 15, jitter=0.5)

    def _attempt(
        self,
        state: FetchState,
        target: RequestTarget,
        headers: dict[str, str],
        purpose: Purpose,
        wait: float,
    ) -> Reply:
        config, site = self._config, registrable_domain(target.host)
        with state.limiter.turn(site, config, wait, state.request.patience) as report:
            started, outcome = time.monotonic(), "error"
            deadline = started + config.fetch_timeout
            method, sent = state.request.method, state.request.body
            if purpose is ROBOTS or (method == "POST" and state.progress.chain):
                method, sent = "GET", None
            try:
                with self._client.open(method, target, deadline, self._headers | headers, sent) as response:
                    report.status = response.status
                    report.latency = time.monotonic() - started
                    if is_retryable_status(response.status):
                        report.retry_after = retry_after(response.headers.get("Retry-After"))
                    reply = self._read(state, response, purpose)
                state.seconds = time.monotonic() - started
                outcome = _metric_label(purpose, reply)
                return reply
            finally:
                self._metrics.request(outcome, time.monotonic() - started)

    def _read(self, state: FetchState, response: Response, purpose: Purpose) -> Reply:
        is_wanted_error = (
            state.request.keeps_error_body and purpose is not ROBOTS and 400 <= response.status < 500
        )
        if not 200 <= response.status < 300 and not is_wanted_error:
            return without_body(response)
        config = self._config
        is_last_try = state.progress.retries >= config.max_retries
        needs_links = purpose.is_page and state.request.take_links
        return with_body(
            response,
            purpose.byte_limit or config.max_response_bytes,
            lambda content_type: (
                is_wanted(content_type, purpose, config) or (needs_links and is_html(content_type))
            ),
            # Part of a page is better than none, but part of robots.txt would allow too much.
            lambda error: purpose.is_page and (is_last_try or not error.retryable),
        )


def is_wanted(content_type: str, purpose: Purpose, config: Config) -> bool:
    match purpose.bodies:
        case Bodies.KEPT_TYPES:
            return config.allows_content_type(content_type)
        case Bodies.HTML_AND_CSS:
            return is_html(content_type) or content_type == "text/css"
    return True


def _metric_label(purpose: Purpose, reply: Reply) -> str:
    if purpose is ROBOTS:
        return "robots"
    if reply.status == 304:
        return "not_modified"
    if reply.is_success and reply.body is None:
        return "filtered_type"
    return status_text(reply.status)
