"""The messages between a fetcher and its browser process."""

from typing import NamedTuple

from crawlerd.errors import CrawlerdError

Headers = list[tuple[str, str]]


class Launched(NamedTuple):
    has_sandbox: bool
    has_own_network_namespace: bool
    version: str


class BrowserReply(NamedTuple):
    """The response to a request of the browser's. With status 0 the request fails."""

    id: str
    status: int
    headers: Headers
    body: bytes


class Open(NamedTuple):
    """Renders a page. Its own request is answered with `response`."""

    run_id: str
    url: str
    response: BrowserReply
    user_agent: str
    wait_for: str
    loads_media: bool
    max_characters: int


class Finish(NamedTuple):
    """The page's time is up, so it is taken as it is."""


class BrowserRequest(NamedTuple):
    """A request that the browser wants made."""

    id: str
    method: str
    url: str
    headers: dict[str, str]
    is_code: bool
    """It is for a script or a style sheet."""
    body: bytes | None = None


class Rendered(NamedTuple):
    html: str
    location: str
    """The page's URL as its scripts left it."""
    redirect_url: str
    """The URL that the scripts tried to navigate to, or an empty string."""
    was_ready: bool


class Failed(NamedTuple):
    reason: str


class NoBrowser(CrawlerdError):
    """The browser could not be started."""
