"""One page in the browser, from its request to its markup. This runs in the browser process."""

import base64
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from playwright.sync_api import CDPSession, Error, Page

from crawlerd.site.render.messages import BrowserReply, BrowserRequest, Failed, Finish, Open, Rendered

_QUIET_SECONDS = 0.3
"""A page is ready once it has loaded, and has neither made a request nor changed for this long."""
_QUIET_SECONDS_IF_BLANK = 2.0
_INSPECT_EVERY_MS = 50
_MATCH_SELECTOR_EVERY_MS = 10
_POLL_SECONDS = 0.005
_CODE = ("Script", "Stylesheet")
_DATA = ("XHR", "Fetch", "Other")
_MEDIA = ("Image", "Font", "Media", "Manifest", "TextTrack", "Document")

_INSPECT = """selector => [
    document.readyState === 'complete',
    document.getElementsByTagName('*').length + (document.body?.textContent.length ?? 0),
    selector ? document.querySelector(selector) !== null : (document.body?.innerText.trim().length ?? 0) >= 100,
]"""
# outerHTML leaves out shadow roots, so their nodes are first moved into their hosts.
_SERIALISE = """limit => {
    const hosts = root => [...root.querySelectorAll('*')].flatMap(e => e.shadowRoot ? [e, ...hosts(e.shadowRoot)] : []);
    for (const host of hosts(document).reverse()) {
        for (const slot of host.shadowRoot.querySelectorAll('slot')) {
            if (slot.assignedNodes().length) slot.replaceWith(...slot.assignedNodes());
        }
        host.prepend(...host.shadowRoot.childNodes);
    }
    const html = (document.doctype ? '<!DOCTYPE html>' : '') + (document.documentElement?.outerHTML ?? '');
    return html.length <= limit ? html.toWellFormed() : null;
}"""


class PageSession:
    def __init__(self, job: Open, page: Page, frame_id: str, network: CDPSession, parent: Connection) -> None:
        self._job = job
        self._page = page
        self._frame_id = frame_id
        self._network = network
        self._parent = parent
        self._was_served = False
        self._pending: set[str] = set()
        self._is_relaying = False
        self._active_at = time.monotonic()
        self._dom_size = 0
        self._is_time_up = False
        self._redirect_url = ""

    def render(self) -> Rendered | Failed:
        try:
            self._page.goto(self._job.url, wait_until="commit", timeout=0)
            while not (is_ready := self._is_ready()) and not self._is_time_up:
                self._page.wait_for_timeout(
                    _MATCH_SELECTOR_EVERY_MS if self._job.wait_for else _INSPECT_EVERY_MS
                )
                self._take_messages(0)
            html = self._page.evaluate(_SERIALISE, self._job.max_characters)
        finally:
            self._is_time_up = True
        if not isinstance(html, str):
            return Failed("the rendered page is larger than the size cap")
        return Rendered(html, self._page.url, self._redirect_url, is_ready)

    def on_request(self, event: dict[str, Any]) -> None:
        request, kind, identifier = event["request"], event["resourceType"], event["requestId"]
        if kind == "Document" and event["frameId"] == self._frame_id:
            self._navigate(identifier, request["url"])
        elif request["method"] == "OPTIONS":
            respond(self._network, _preflight(identifier, request["headers"]))
        elif self._is_wanted(kind, request["headers"]):
            self._pending.add(identifier)
            self._parent.send(
                BrowserRequest(
                    identifier,
                    request["method"],
                    request["url"],
                    request["headers"],
                    kind in _CODE,
                    _body_of(request),
                )
            )
            self._relay()
        else:
            refuse(self._network, identifier)

    def _is_wanted(self, kind: str, headers: dict[str, str]) -> bool:
        if self._is_time_up:
            return False
        is_icon = kind == "Other" and headers.get("Accept", "").startswith("image/")
        if kind in _MEDIA or is_icon:
            return self._job.loads_media
        return kind in (*_CODE, *_DATA)

    def _navigate(self, identifier: str, url: str) -> None:
        """Serves the page itself. A later navigation is refused and recorded, for the crawl to follow or not."""
        if self._was_served:
            self._redirect_url = self._redirect_url or url
            refuse(self._network, identifier)
        else:
            self._was_served = True
            respond(self._network, self._job.response._replace(id=identifier))

    def _relay(self) -> None:
        """Passes the parent's replies to the browser until no request is pending.

        This runs concurrently with `render`, which blocks while the page's script waits for a synchronous request.
        """
        if self._is_relaying:
            return
        self._is_relaying = True
        with suppress(Error):
            while self._pending and not self._is_time_up:
                self._take_messages(_POLL_SECONDS)
                self._page.wait_for_timeout(0)  # lets Playwright deliver further requests
        for identifier in list(self._pending):
            refuse(self._network, identifier)
        self._is_relaying = False

    def _take_messages(self, wait: float) -> None:
        while not self._is_time_up and self._parent.poll(wait):
            message, wait = self._parent.recv(), 0
            if isinstance(message, Finish):
                self._is_time_up = True
            elif message.id in self._pending:
                self._pending.remove(message.id)
                if message.status:  # refused requests do not count as activity
                    self._active_at = time.monotonic()
                respond(self._network, message)

    def _is_ready(self) -> bool:
        if self._pending and not self._job.wait_for:
            return False
        has_loaded, dom_size, has_content = self._page.evaluate(_INSPECT, self._job.wait_for)
        if self._job.wait_for:
            return bool(has_content or self._redirect_url)
        if dom_size != self._dom_size:
            self._dom_size, self._active_at = dom_size, time.monotonic()
        if self._redirect_url:
            has_loaded = has_content = True
        quiet = _QUIET_SECONDS if has_content else _QUIET_SECONDS_IF_BLANK
        return bool(has_loaded) and not self._pending and time.monotonic() - self._active_at >= quiet


def _body_of(request: dict[str, Any]) -> bytes | None:
    if request["method"] != "POST":
        return None
    return b"".join(base64.b64decode(each.get("bytes", "")) for each in request.get("postDataEntries", ()))


def respond(network: CDPSession, answer: BrowserReply) -> None:
    if not answer.status:
        refuse(network, answer.id, "Failed")
        return
    response = {
        "requestId": answer.id,
        "responseCode": answer.status,
        "responsePhrase": "-",
        "responseHeaders": [{"name": name, "value": value} for name, value in answer.headers],
        "body": base64.b64encode(answer.body).decode(),
    }
    try:
        network.send("Fetch.fulfillRequest", response)
    except Error:  # the page has given the request up, or Chromium does not accept a header
        refuse(network, answer.id, "Failed")


def refuse(network: CDPSession, identifier: str, reason: str = "Aborted") -> None:
    with suppress(Error):
        network.send("Fetch.failRequest", {"requestId": identifier, "errorReason": reason})


def _preflight(identifier: str, headers: dict[str, str]) -> BrowserReply:
    """Answers a CORS preflight without sending it. The browser still checks whether the real response may be read."""
    asked = {name.lower(): value for name, value in headers.items()}
    allowed = [
        ("Access-Control-Allow-Origin", asked.get("origin", "*")),
        ("Access-Control-Allow-Headers", asked.get("access-control-request-headers", "")),
        ("Access-Control-Allow-Credentials", "true"),
    ]
    return BrowserReply(identifier, 204, allowed, b"")
