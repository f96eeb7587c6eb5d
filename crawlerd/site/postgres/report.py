"""How a fetch went, as a result stores it, for programs and in people's words. No I/O."""

from dataclasses import dataclass
from typing import Any, Self

import orjson

from crawlerd.site.model.causes import Cause
from crawlerd.site.report.link_check import State

CAUSE_WORDS = {
    Cause.DISALLOWED: "Forbidden by the site's robots.txt",
    Cause.ROBOTS_UNAVAILABLE: "The site could not be reached, or its robots.txt could not be read",
    Cause.PRIVATE_ADDRESS: "A private address, which the setting webPrivateHosts does not allow",
    Cause.DENIED_HOST: "A host that may not be contacted",
    Cause.HOST_BUDGET: "Over the limit of pages for one host",
    Cause.HOST_ABANDONED: "Its host was given up after many failures in a row",
    Cause.EXCLUDED: "Redirected to a URL that the run's patterns leave out",
    Cause.OUT_OF_SCOPE: "Redirected out of the run's scope",
    Cause.LOGIN_LOST: "It lacks what the run expects, so the login seems to be lost",
    Cause.TOO_MANY: "Over the limit of images, scripts and styles",
    Cause.CONTENT_TYPE: "A type of file that the run does not keep",
    Cause.NOINDEX: "The page asks not to be collected",
    Cause.GONE: "Not found",
    Cause.STATUS: "The server refused it or had an error",
    Cause.REDIRECT_LOOP: "Its redirects go in a loop, or there are too many",
    Cause.BAD_URL: "It leads to an address that cannot be fetched",
    Cause.NETWORK: "The site gave no usable answer",
    Cause.NOT_RENDERED: "Its scripts could not be run",
    Cause.NOT_A_SITEMAP: "Not a sitemap",
    Cause.OTHER: "Another cause",
}

_EXPLAINED_BY_THEIR_MESSAGE = (Cause.NETWORK, Cause.BAD_URL, Cause.DENIED_HOST, Cause.NOT_RENDERED)
_STATUS_WORDS = {
    401: "It needs a login",
    403: "The server denies access",
    404: "Not found",
    408: "The server tired of waiting for the request",
    410: "Removed for good",
    429: "The server asks for fewer requests",
    451: "Withheld for legal reasons",
    503: "The server is unavailable for now",
}
_STATUS_CLASS_WORDS = {
    3: "A redirect that leads nowhere",
    4: "The server refused it",
    5: "The server had an error",
}


@dataclass(frozen=True)
class Report:
    """A page that a crawl captured has an empty report, since its capture says how the fetch went."""

    cause: Cause
    message: str
    """The API's text: `reason`, with the error behind it."""
    reason: str
    has_error: bool
    """It failed by more than an HTTP status."""
    status: int
    status_text: str
    content_type: str
    link: State
    ids: list[str] | None
    """The fragments that a checked link's target has, if they are known."""
    references: list[str]
    """What a checked style sheet loads."""
    stored: dict[str, Any]
    """All its keys, which include those of POST /v1/fetch."""

    @classmethod
    def read(cls, text: str | None) -> Self:
        stored = orjson.loads(text or "{}")
        return cls(
            cause=Cause(stored.get("code", Cause.OTHER)),
            message=stored.get("cause", ""),
            reason=stored.get("reason", ""),
            has_error=stored.get("error", False),
            status=stored.get("status", 0),
            status_text=stored.get("status_text", ""),
            content_type=stored.get("content_type", ""),
            link=stored.get("link", "working"),
            ids=stored.get("ids"),
            references=stored.get("references", []),
            stored=stored,
        )

    def in_words(self) -> str:
        """Says to a person why the URL gave no page. It is empty if nothing went wrong."""
        if self.cause in (Cause.GONE, Cause.STATUS):
            return _status_words(self.status)
        if self.cause == Cause.ROBOTS_UNAVAILABLE:
            return f"{CAUSE_WORDS[Cause.NETWORK]}: {self.message}"
        if self.cause == Cause.CONTENT_TYPE:
            return f"{CAUSE_WORDS[self.cause]} ({self.content_type or 'unknown'})"
        if self.cause in _EXPLAINED_BY_THEIR_MESSAGE:
            return f"{CAUSE_WORDS[self.cause]}: {self.message}"
        return self.message if self.cause == Cause.OTHER else CAUSE_WORDS[self.cause]


def _status_words(status: int) -> str:
    words = _STATUS_WORDS.get(status) or _STATUS_CLASS_WORDS.get(
        status // 100, "An answer that is not a page"
    )
    return f"{words} (HTTP {status})"
