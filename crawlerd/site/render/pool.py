"""Lends out one process's browsers. They are started when first needed, and replaced as they grow."""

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
_PAGES_FOR_A_BROWSER = 500
_BYTES_FOR_AN_IDLE_BROWSER = 600 * 1024 * 1024
_WEIGH_EVERY_PAGES = 5
_IDLE_SECONDS = 60.0
_PAUSE_AFTER_FAILED_START = 30.0


class BrowserPool:
    def __init__(self, configured: str) -> None:
        self._configured = configured
        self._changed = threading.Condition()
        self._idle: list[Browser] = []
        self._lent: set[Browser] = set()
        self._borrowers = 0
        self._turns = threading.Semaphore(BROWSERS)
        self._is_closed = False
        self._obstacle, self._obstacle_until = "", 0.0
        self._used_at = 0.0

    @property
    def is_busy(self) -> bool:
        """True while enough pages wait for a browser to keep all of them at work."""
        return self._borrowers >= 2 * BROWSERS

    def obstacle(self) -> str:
        """Returns why this process cannot render, or an empty string."""
        if time.monotonic() >= self._obstacle_until:
            self._note_obstacle("; ".join(setup.what_is_missing(self._configured)))
        return self._obstacle

    @contextmanager
    def borrow(self) -> Iterator["Browser"]:
        """Raises NoBrowser. A browser is used again only if the block ends without an exception."""
        with self._changed:
            self._borrowers += 1
        try:
            with self._turns:
                browser = self._take()
                is_fit = False
                try:
                    yield browser
                    is_fit = _is_fit(browser)
                finally:
                    self._give_back(browser, is_fit=is_fit)
        finally:
            with self._changed:
                self._borrowers -= 1

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            browsers, self._idle = [*self._idle, *self._lent], []
            self._changed.notify_all()
        for browser in browsers:
            browser.close()

    def _take(self) -> "Browser":
        from crawlerd.site.render.browser import Browser

        with self._changed:
            if self._is_closed or self.obstacle():
                raise NoBrowser(self._obstacle or "the crawl has ended")
            if self._idle:
                self._lent.add(browser := self._idle.pop())
                return browser
            self._lent.add(browser := Browser(setup.find_browser(self._configured) or ""))
        try:
            browser.wait_until_started()
        except NoBrowser as error:
            self._note_obstacle(str(error))
            self._give_back(browser, is_fit=False)
            raise
        threading.Thread(target=self._retire_when_idle, args=(browser,), name="browser", daemon=True).start()
        return browser

    def _give_back(self, browser: "Browser", *, is_fit: bool) -> None:
        with self._changed:
            self._lent.remove(browser)
            self._used_at = time.monotonic()
            self._changed.notify_all()
            if is_fit and not self._is_closed:
                self._idle.append(browser)
                return
        browser.close()

    def _retire_when_idle(self, browser: "Browser") -> None:
        with self._changed:
            while browser in self._lent or browser in self._idle:
                if browser in self._idle and time.monotonic() - self._used_at >= _IDLE_SECONDS:
                    self._idle.remove(browser)
                    break
                self._changed.wait(_IDLE_SECONDS)
        browser.close()

    def _note_obstacle(self, obstacle: str) -> None:
        self._obstacle, self._obstacle_until = obstacle, time.monotonic() + _PAUSE_AFTER_FAILED_START


def _is_fit(browser: "Browser") -> bool:
    browser.pages_shown += 1
    if browser.pages_shown >= _PAGES_FOR_A_BROWSER or not browser.has_cleared():
        return False
    return browser.pages_shown % _WEIGH_EVERY_PAGES != 0 or browser.memory() < _BYTES_FOR_AN_IDLE_BROWSER
