"""When a link counts as working, broken or unchecked. No I/O."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from crawlerd.net.errors import TlsFailure, UnknownHost
from crawlerd.site.fetch.request import FetchResult, Outcome
from crawlerd.site.model.causes import Cause
from crawlerd.site.model.document import Document
from crawlerd.site.report.tally import explain

State = Literal["working", "broken", "unchecked"]

_MAY_REFUSE_ONLY_CRAWLERS = (401, 403, 405, 406, 407, 408, 425, 429, 451, 502, 503, 504)
"""A reader with a browser or a login, or a moment later, may well get the page."""
_NO_ANSWER_BEHIND_A_PROXY = (502, 504)
MAX_REDIRECTS = 20
"""Browsers follow this many, so a link check does."""


class LinkStatus(NamedTuple):
    state: State
    cause: str = ""
    ids: frozenset[str] | None = None
    """The fragments that the target has; None if it is no page, or they are not known."""
    in_words: str = ""


@dataclass(frozen=True)
class BadLink:
    """A target that is broken, or that could not be checked."""

    url: str
    """With its fragment, if that is what is wrong."""
    state: State
    cause: str
    linked_from: list[str]
    """The first hundred pages that refer to it."""
    linked_from_count: int
    in_words: str = field(default="", repr=False, compare=False)
    """The cause as the console says it."""

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "in_words"}


def state_of(result: FetchResult, accepted: Collection[int], *, is_internal: bool) -> State:
    if result.outcome not in (Outcome.FAILED, Outcome.SKIPPED) or result.document.status in accepted:
        return "working"
    if isinstance(result.error, UnknownHost | TlsFailure):
        return "broken"
    if is_internal and (result.cause == Cause.NETWORK or result.document.status in _NO_ANSWER_BEHIND_A_PROXY):
        return "broken"
    if result.cause in (Cause.GONE, Cause.REDIRECT_LOOP, Cause.BAD_URL):
        return "broken"
    status = result.document.status
    if result.cause == Cause.STATUS and status < 600 and status not in _MAY_REFUSE_ONLY_CRAWLERS:
        return "broken"
    return "unchecked"


def known_ids(document: Document) -> list[str] | None:
    """A page that sends its reader on, or that scripts fill, may have any fragment."""
    return None if document.refresh_url or document.needs_javascript else document.ids


def references_of(document: Document) -> list[str]:
    """Returns the URLs to check in a page or a style sheet."""
    return (document.requisites if document.content_type == "text/css" else document.targets) or []


def verdict_of(result: FetchResult, state: State) -> LinkStatus:
    ids = known_ids(result.document)
    return LinkStatus(state, explain(result), None if ids is None else frozenset(ids))


def has_fragment(ids: frozenset[str], fragment: str) -> bool:
    """HTML Standard 7.4.6.4. A text directive or a script's route (`#/`, `#!`) names no element."""
    name = fragment.partition(":~:")[0]
    if not name or name.startswith(("/", "!")):
        return True
    return name in ids or unquote(name) in ids or name.lower() == "top"


def fault_of(verdict: LinkStatus, fragment: str) -> LinkStatus | None:
    """Returns what is wrong with a link to a target, or with its fragment if it has one."""
    if not fragment:
        return None if verdict.state == "working" else verdict
    if verdict.ids is not None and not has_fragment(verdict.ids, fragment):
        return LinkStatus("broken", "the page has no element with that id")
    return None
