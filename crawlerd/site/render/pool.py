"""One process's browsers. Each is started on demand, and closed after 500 pages, above 600 MB or after 60 s idle."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from crawlerd.site.render import setup
from crawlerd.site.render.messages import NoBrowser

if TYPE_CHECKING:
    from crawlerd.site.render.browser import Browser

BROWSERS = 2
_MAX_PAGES_PER_BROWSER = 500
_MAX_IDLE_BYTES = 600 * 1024 * 1024
_PAGES_PER_MEMORY_CHECK = 5
_IDLE_SECONDS = 60.0
_PAUSE_AFTER_FAILED_START = 30.0


class BrowserPool:
    def __init__(self, configured: str) -> None:
        self._configured = configured
        self._changed = threading.Condition()
        self._idle: list[Browser] = []
        self._in_use: set[Browser] = set()
        self._borrowers = 0
        self._slots = threading.Semaphore(BROWSERS)
        self._is_closed = False
        self._problem, self._problem_until = "", 0.0
        self._used_at = 0.0

    @property
    def is_busy(self) -> bool:
        """True while enough pages wait for a browser to keep all of them at work."""
        return self._borrowers >= 2 * BROWSERS

    def obstacle(self) -> str:
        """Returns why this process cannot render, or an empty string."""
        if time.monotonic() >= self._problem_until:
            self._remember_problem("; ".join(setup.what_is_missing(self._configured)))
        return self._problem

    @contextmanager
    def borrow(self) -> Iterator["Browser"]:
        """Raises NoBrowser. A browser is used again only if the block ends without an exception."""
        with self._changed:
            self._borrowers += 1
        try:
            with self._slots:
                browser = self._take()
                is_reusable = False
                try:
                    yield browser
                    is_reusable = _is_reusable(browser)
                finally:
                    self._release(browser, is_reusable=is_reusable)
        finally:
            with self._changed:
                self._borrowers -= 1

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            browsers, self._idle = [*self._idle, *self._in_use], []
            self._changed.notify_all()
        for browser in browsers:
            browser.close()

    def _take(self) -> "Browser":
        from crawlerd.site.render.browser import Browser

        with self._changed:
            if self._is_closed or self.obstacle():
                raise NoBrowser(self._problem or "the crawl has ended")
            if self._idle:
                self._in_use.add(browser := self._idle.pop())
                return browser
            self._in_use.add(browser := Browser(setup.find_browser(self._configured) or ""))
        try:
            browser.wait_until_started()
        except NoBrowser as error:
            self._remember_problem(str(error))
            self._release(browser, is_reusable=False)
            raise
        threading.Thread(target=self._close_when_idle, args=(browser,), name="browser", daemon=True).start()
        return browser

    def _release(self, browser: "Browser", *, is_reusable: bool) -> None:
        with self._changed:
            self._in_use.remove(browser)
            self._used_at = time.monotonic()
            self._changed.notify_all()
            if is_reusable and not self._is_closed:
                self._idle.append(browser)
                return
        browser.close()

    def _close_when_idle(self, browser: "Browser") -> None:
        with self._changed:
            while browser in self._in_use or browser in self._idle:
                if browser in self._idle and time.monotonic() - self._used_at >= _IDLE_SECONDS:
                    self._idle.remove(browser)
                    break
                self._changed.wait(_IDLE_SECONDS)
        browser.close()

    def _remember_problem(self, problem: str) -> None:
        self._problem, self._problem_until = problem, time.monotonic() + _PAUSE_AFTER_FAILED_START


def _is_reusable(browser: "Browser") -> bool:
    browser.pages_rendered += 1
    if browser.pages_rendered >= _MAX_PAGES_PER_BROWSER or not browser.wait_until_cleared():
        return False
    return browser.pages_rendered % _PAGES_PER_MEMORY_CHECK != 0 or browser.memory() < _MAX_IDLE_BYTES
