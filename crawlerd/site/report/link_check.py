"""Finds broken links, by joining the URLs that pages refer to with the results of fetching those URLs."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from crawlerd.net.errors import TlsFailure, UnknownHost
from crawlerd.site.fetch.request import FetchResult, Outcome
from crawlerd.site.formats.urls import duplicate_key
from crawlerd.site.model.causes import Cause
from crawlerd.site.model.document import Document
from crawlerd.site.report.tally import explain

MAX_REFERRERS = 100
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


_NEVER_ASKED = LinkStatus("unchecked", "the run has not asked for it")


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


@dataclass
class _Referrers:
    pages: list[str] = field(default_factory=list)
    count: int = 0

    def add(self, page: str) -> None:
        self.count += 1
        if len(self.pages) < MAX_REFERRERS:
            self.pages.append(page)


class LinkReport:
    def __init__(self, leaves_unchecked: Callable[[str], bool]) -> None:
        self._leaves_unchecked = leaves_unchecked
        self._verdicts: dict[str, LinkStatus] = {}
        self._referrers: dict[str, _Referrers] = {}
        """Of each URL, and of each URL with a fragment."""
        self._pages: set[str] = set()

    def knows(self, url: str) -> bool:
        return duplicate_key(url) in self._verdicts

    def note_verdict(self, urls: Iterable[str], verdict: LinkStatus) -> None:
        """`urls` are the requested one and the final one. The verdict that says most is kept."""
        for key in map(duplicate_key, urls):
            known = self._verdicts.get(key)
            if known is None or known.state == "unchecked" or verdict.ids is not None:
                self._verdicts[key] = verdict
            if verdict.state == "working":
                self._referrers.pop(key, None)

    def note_page(self, page: str, targets: Collection[str]) -> None:
        if not targets or page in self._pages:
            return
        self._pages.add(page)
        names = {name: None for target in targets for name in (target.partition("#")[0], target)}
        for name in names:
            # Most targets are known to work, and keeping their referrers would fill the memory.
            if not self._is_known_to_work(name):
                self._referrers.setdefault(name, _Referrers()).add(page)

    def _is_known_to_work(self, name: str) -> bool:
        url, _, fragment = name.partition("#")
        verdict = self._verdicts.get(duplicate_key(url), _NEVER_ASKED)
        if fragment:
            return verdict.ids is not None and has_fragment(verdict.ids, fragment)
        return verdict.state == "working"

    def bad_links(self) -> list[BadLink]:
        """Returns the broken ones first."""
        found = []
        for name, referrers in self._referrers.items():
            if fault := self._fault(name):
                found.append(
                    BadLink(
                        name,
                        fault.state,
                        fault.cause,
                        sorted(referrers.pages),
                        referrers.count,
                        fault.in_words or fault.cause,
                    )
                )
        return sorted(found, key=lambda link: (link.state, link.url))

    def _fault(self, name: str) -> LinkStatus | None:
        url, _, fragment = name.partition("#")
        if self._leaves_unchecked(url):
            return None
        verdict = self._verdicts.get(duplicate_key(url), _NEVER_ASKED)
        if not fragment:
            return None if verdict.state == "working" else verdict
        if verdict.ids is not None and not has_fragment(verdict.ids, fragment):
            return LinkStatus("broken", "the page has no element with that id")
        return None
