"""Has a browser render one page, answers its requests, and enforces the limits of time and memory."""

import time
from concurrent.futures import Future, ThreadPoolExecutor

from crawlerd.site.render.browser import Browser
from crawlerd.site.render.loader import MAX_REQUESTS, Loader
from crawlerd.site.render.messages import BrowserReply, BrowserRequest, Failed, Finish, Open, Rendered

MAX_SECONDS = 300.0
MAX_MEMORY = 1024 * 1024 * 1024
_SECONDS_TO_FINISH = 5.0
_CHECK_EVERY_SECONDS = 0.2
_REQUESTS_AT_ONCE = 6


class BrowserFailed(Exception):
    """The page failed in the browser, which must not be used again."""


class PageJob:
    def __init__(
        self, browser: Browser, loader: Loader, seconds: float, gap: float, concurrency: int
    ) -> None:
        """The page has `seconds`, and `gap` more for each request, since requests wait for the rate limit."""
        self._browser = browser
        self._loader = loader
        self._gap = gap
        self._concurrency = min(concurrency, _REQUESTS_AT_ONCE)
        self._started = self._memory_checked_at = time.monotonic()
        self._seconds = seconds
        self._was_told_to_finish = False
        self._requests: list[Future[None]] = []

    def run(self, job: Open) -> Rendered:
        """Raises BrowserFailed, or what a request has raised. No request of the page is under way afterwards."""
        threads = ThreadPoolExecutor(self._concurrency, "crawl-render")
        try:
            self._browser.send(job)
            while True:
                message = self._browser.receive(_CHECK_EVERY_SECONDS)
                self._raise_for_requests()
                if isinstance(message, Rendered):
                    return message
                if isinstance(message, Failed):
                    raise BrowserFailed(message.reason)
                if isinstance(message, BrowserRequest):
                    self._start(threads, message)
                self._check_limits()
        finally:
            threads.shutdown(cancel_futures=True)

    def _start(self, threads: ThreadPoolExecutor, request: BrowserRequest) -> None:
        if len(self._requests) > MAX_REQUESTS:  # a flood of requests must not queue up here
            self._browser.send(BrowserReply(request.id, 0, [], b""))
        else:
            self._requests.append(threads.submit(self._answer, request))

    def _answer(self, request: BrowserRequest) -> None:
        self._browser.send(self._loader.answer(request))

    def _raise_for_requests(self) -> None:
        done = [each for each in self._requests if each.done()]
        self._requests = [each for each in self._requests if each not in done]
        for request in done:
            request.result()

    def _check_limits(self) -> None:
        now = time.monotonic()
        allowed = min(self._seconds + self._gap * self._loader.requests_made, MAX_SECONDS)
        overdue = now - self._started - allowed
        if overdue > _SECONDS_TO_FINISH:
            raise BrowserFailed("its scripts do not end")
        if overdue > 0 and not self._was_told_to_finish:
            self._was_told_to_finish = True
            self._browser.send(Finish())
        if now - self._memory_checked_at >= _CHECK_EVERY_SECONDS:
            self._memory_checked_at = now
            if self._browser.memory() > MAX_MEMORY:
                raise BrowserFailed("it takes too much memory")
