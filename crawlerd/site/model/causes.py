"""Why a URL was not delivered, and what a limit left out. Code compares these, never the messages."""

from enum import StrEnum


class Cause(StrEnum):
    DISALLOWED = "disallowed"
    ROBOTS_UNAVAILABLE = "robots_unavailable"
    PRIVATE_ADDRESS = "private_address"
    DENIED_HOST = "denied_host"
    HOST_BUDGET = "host_budget"
    HOST_ABANDONED = "host_abandoned"
    EXCLUDED = "excluded"
    """It redirects to a URL that the run's patterns or link filter leave out."""
    OUT_OF_SCOPE = "out_of_scope"
    """It redirects to a page outside the run's scope."""
    LOGIN_LOST = "login_lost"
    TOO_MANY = "too_many"
    CONTENT_TYPE = "content_type"
    NOINDEX = "noindex"
    GONE = "gone"
    """The server answered 404 or 410."""
    STATUS = "status"
    """The server answered with any other status that is not a success."""
    REDIRECT_LOOP = "redirect_loop"
    BAD_URL = "bad_url"
    NETWORK = "network"
    NOT_RENDERED = "not_rendered"
    NOT_A_SITEMAP = "not_a_sitemap"
    OTHER = "other"


FIXED_REASONS = {
    Cause.DISALLOWED: "disallowed by robots.txt",
    Cause.ROBOTS_UNAVAILABLE: "robots.txt unavailable",
    Cause.EXCLUDED: "it redirects to a URL that the patterns or the link filter leave out",
    Cause.OUT_OF_SCOPE: "it redirects out of the scope",
    Cause.LOGIN_LOST: "it lacks the element that the run expects, so the login seems to be lost",
    Cause.CONTENT_TYPE: "it is no document",
    Cause.TOO_MANY: "the pages have too many requisites",
    Cause.HOST_BUDGET: "the host's page budget is spent",
    Cause.HOST_ABANDONED: "the host was abandoned after repeated failures",
}

LASTING = frozenset(
    (
        Cause.DISALLOWED,
        Cause.DENIED_HOST,
        Cause.EXCLUDED,
        Cause.OUT_OF_SCOPE,
        Cause.CONTENT_TYPE,
        Cause.NOINDEX,
        Cause.GONE,
        Cause.BAD_URL,
    )
)
"""These causes show that there is no page to fetch. After any other cause, the page may still exist."""


class Note(StrEnum):
    """The keys of `Result.notes` that have a fixed text."""

    LINKS_CAPPED = "pages with more links than the cap"
    MARKUP_CUT = "pages with too much markup to read to the end"
    STRUCTURED_DATA_CUT = "pages with more structured data than the limits"
    BODY_CUT = "bodies cut at the size cap"
    NEEDS_JAVASCRIPT = "pages that seem to need JavaScript"
    REFERENCES_CAPPED = "pages with more requisites or links to check than the cap"
    RENDERING_CUT = "pages that a limit cut short while they were rendered"
    REFUSED_REQUEST = "pages whose own POST was not sent"
    EVICTED = "URLs dropped from a full frontier"
