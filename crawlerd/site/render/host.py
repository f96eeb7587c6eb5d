"""The browser process. It drives one Chromium, renders one page at a time, and has its parent make every request."""

import argparse
import os
import select
import shutil
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

from playwright.sync_api import Browser, Error, Page, Playwright, sync_playwright

from crawlerd.site.render import isolation
from crawlerd.site.render.messages import Failed, Launched, Open, Rendered
from crawlerd.site.render.page_session import PageSession, refuse
from crawlerd.site.render.process_tree import kill_descendants

_FLAGS = (*isolation.NO_NETWORK_FLAGS, "--js-flags=--max-old-space-size=512", "--disable-gpu")


class _Tab(NamedTuple):
    """A page in a context that belongs to one run."""

    run_id: str
    page: Page
    frame_id: str


class _Host:
    def __init__(self, browser: Browser, parent: Connection) -> None:
        self._browser = browser
        self._parent = parent
        self._tab: _Tab | None = None
        self._session: PageSession | None = None
        # A browser-level session also intercepts the requests of frames and workers, and every hop of a redirect.
        self._network = browser.new_browser_cdp_session()
        self._network.on("Fetch.requestPaused", self._on_request)
        self._network.send("Fetch.enable", {"patterns": [{"urlPattern": "*"}]})

    def serve(self) -> NoReturn:
        while True:
            job = self._parent.recv()
            if isinstance(job, Open):  # any other message is a late one for the previous page
                self._parent.send(self._render(job))
                self._clear()

    def _render(self, job: Open) -> Rendered | Failed:
        try:
            tab = self._tab_for(job)
            self._session = PageSession(job, tab.page, tab.frame_id, self._network, self._parent)
            return self._session.render()
        except Error as error:
            return Failed(f"the browser gave up on it: {_first_line(error)}")
        finally:
            self._session = None

    def _clear(self) -> None:
        """Ends the page's scripts, and then tells the parent that the browser is ready for the next page."""
        if self._tab:
            for popup in self._tab.page.context.pages[1:]:
                popup.close()
            self._tab.page.goto("about:blank", wait_until="commit")
        self._parent.send(None)

    def _tab_for(self, job: Open) -> _Tab:
        if self._tab and self._tab.run_id == job.run_id:
            return self._tab
        if self._tab:
            self._tab.page.context.close()
        context = self._browser.new_context(
            user_agent=job.user_agent, service_workers="block", accept_downloads=False
        )
        page = context.new_page()
        frame_id = context.new_cdp_session(page).send("Page.getFrameTree")["frameTree"]["frame"]["id"]
        self._tab = _Tab(job.run_id, page, frame_id)
        return self._tab

    def _on_request(self, event: dict[str, Any]) -> None:
        if self._session:
            self._session.on_request(event)
        else:
            refuse(self._network, event["requestId"])


def _launch(playwright: Playwright, binary: str) -> tuple[Browser, bool]:
    """Returns the browser, and whether it has its sandbox."""
    with suppress(Error):
        return playwright.chromium.launch(executable_path=binary, args=_FLAGS, chromium_sandbox=True), True
    return playwright.chromium.launch(executable_path=binary, args=_FLAGS, chromium_sandbox=False), False


def _first_line(error: Error) -> str:
    return error.message.partition("\n")[0]


def _exit(folder: str) -> NoReturn:
    kill_descendants(os.getpid())
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _exit_with_parent(folder: str) -> None:
    """The parent never writes to stdin, so it becomes readable when the parent closes it or dies."""
    select.select([0], [], [])
    _exit(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("channel", type=int)
    parser.add_argument("cores", type=int, nargs="*")
    given = parser.parse_args()
    os.set_inheritable(given.channel, False)
    parent = Connection(given.channel)
    has_namespace = isolation.leave_the_network()
    isolation.become_subreaper()
    isolation.lower_priority(set(given.cores))
    folder = tempfile.mkdtemp(prefix="crawlerd-")
    os.environ.update(TMPDIR=folder, HOME=folder)
    threading.Thread(target=_exit_with_parent, args=(folder,), daemon=True).start()
    try:
        browser, has_sandbox = _launch(sync_playwright().start(), given.binary)
        host = _Host(browser, parent)
        parent.send(Launched(has_sandbox, has_namespace, browser.version))
        host.serve()
    except Error as error:
        parent.send(Failed(_first_line(error)))
    finally:
        _exit(folder)


if __name__ == "__main__":
    main()
