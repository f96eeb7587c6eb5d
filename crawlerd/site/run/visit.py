"""Fetches one item and finds the URLs that it leads to. The in-memory and the durable crawler both run this."""

import logging
from dataclasses import dataclass, field

from crawlerd.backoff import backoff
from crawlerd.errors import CrawlerdError
from crawlerd.net.retry import LONGEST_PAUSE
from crawlerd.net.target import RequestTarget
from crawlerd.site.content.changes import is_same_content
from crawlerd.site.content.converter import Converter
from crawlerd.site.fetch.cookies import CookieJars
from crawlerd.site.fetch.pace import Limiter
from crawlerd.site.fetch.request import Fetches, FetchRequest, FetchResult, Outcome, Recall
from crawlerd.site.fetch.robots_cache import FAILURE_SECONDS
from crawlerd.site.formats.media import UNTYPED, WITH_DOCUMENTS, document_kind, status_text
from crawlerd.site.formats.sitemaps import parse_sitemap
from crawlerd.site.formats.urls import site_of
from crawlerd.site.frontier import Item
from crawlerd.site.model.causes import FIXED_REASONS, Cause
from crawlerd.site.model.document import Change, Document
from crawlerd.site.model.purpose import SITEMAP
from crawlerd.site.model.via import Source, Via
from crawlerd.site.options import logins
from crawlerd.site.options.plan import Plan
from crawlerd.site.render.loader import RenderContext
from crawlerd.site.render.page import Renderer, is_wanted
from crawlerd.site.report import link_check
from crawlerd.site.report.result import FetchError
from crawlerd.site.run import follow
from crawlerd.site.run.queued import QueuedUrls

log = logging.getLogger(__name__)

LONGEST_SLEEP = 0.05
"""A fetch that must wait longer than this goes back to the frontier, so that it holds no thread."""
ROUNDS = 3
"""How often an item with a retryable failure is taken from the frontier. Each round has its own retries."""
_ANSWERED = (Outcome.FETCHED, Outcome.NOT_MODIFIED, Outcome.FILTERED)


@dataclass
class Finding:
    """The result of fetching one item, with the new items that it leads to."""

    item: Item
    result: FetchResult
    found: list[Item] = field(default_factory=list)
    retry_in: float | None = None
    """If set, the item returns to the frontier, to be claimed again after this many seconds."""
    is_redundant: bool = False
    """True for a link check of a URL that the run has already fetched. It is not recorded."""

    @property
    def is_final(self) -> bool:
        return self.retry_in is None

    @property
    def is_recorded(self) -> bool:
        return self.item.purpose.is_recorded and not self.is_redundant

    @property
    def failure(self) -> FetchError | None:
        result, document = self.result, self.result.document
        if result.outcome != Outcome.FAILED or not self.is_final or not self.item.purpose.is_page:
            return None
        return FetchError(
            self.item.url, document.status, document.status_text, self.item.attempts + 1, result.error
        )

    @property
    def document(self) -> Document | None:
        """The document that the run delivers for this item, if there is one."""
        if self.item.purpose.is_captured and self.result.outcome in (Outcome.FETCHED, Outcome.NOT_MODIFIED):
            return self.result.document
        return None


def skipped(item: Item, cause: Cause) -> Finding:
    finding = unfetched(item, Outcome.SKIPPED, FIXED_REASONS[cause])
    finding.result.cause = cause
    return finding


def unfetched(item: Item, outcome: Outcome, reason: str, error: Exception | None = None) -> Finding:
    text = reason if outcome == Outcome.SKIPPED else status_text(0)
    return Finding(item, FetchResult(Document(url=item.url, status_text=text), outcome, reason, error))


def already_checked(item: Item) -> Finding:
    """Completes a link check without a request, because the run already has the URL's result."""
    return Finding(item, FetchResult(Document(url=item.url), Outcome.NOT_MODIFIED), is_redundant=True)


def put_back(item: Item, seconds: float) -> Finding:
    """Has the item fetched again from the start after `seconds`, without counting a failure."""
    item.progress, item.site = None, site_of(item.url)
    return Finding(item, FetchResult(Document(url=item.url), Outcome.POSTPONED), retry_in=seconds)


def _left_out(result: FetchResult, outcome: Outcome, cause: Cause) -> FetchResult:
    got, reason = result.document, FIXED_REASONS[cause]
    document = Document(
        url=got.url,
        requested_url=got.requested_url,
        redirect_chain=got.redirect_chain,
        hops=got.hops,
        status=got.status,
        status_text=reason,
    )
    return FetchResult(document, outcome, reason, cause=cause)


def _route_of(item: Item) -> str:
    """Returns the `#/route` of an application's page, or an empty string."""
    return "".join(item.url.partition("#")[1:])


def _origin_answered_before(item: Item) -> bool:
    """True if the origin has served this run before, so that a failure of its robots.txt is probably temporary."""
    via = item.via
    if via.is_sitemap_entry:
        return via.depth > 0
    return via.referrer.startswith(f"{RequestTarget.split(item.url).origin}/")


class Visitor:
    def __init__(self, plan: Plan, fetcher: Fetches, *, needs_body: bool) -> None:
        self.plan = plan
        self._fetcher = fetcher
        self._needs_body = needs_body
        self._renderer = Renderer(plan, fetcher)
        self._queued = QueuedUrls()

    def note_saved(self, finding: Finding) -> None:
        """Call after the result is saved, so that later pages do not repeat its links and rendering assets."""
        self._queued.note(finding.found)
        if finding.result.responses:
            self._renderer.assets.note_saved(each.document.requested_url for each in finding.result.responses)

    def visit(self, item: Item, limiter: Limiter, jars: CookieJars, context: RenderContext) -> Finding:
        request = self.request(item, limiter, jars)
        return self.finish(item, request, self._fetcher.fetch(request), jars, context)

    def request(
        self,
        item: Item,
        limiter: Limiter,
        jars: CookieJars,
        recall: Recall | None = None,
        *,
        revalidate: bool = True,
    ) -> FetchRequest:
        plan, route = self.plan, _route_of(item)
        return FetchRequest(
            item.url,
            item.depth,
            item.priority,
            source_hint=item.source_hint,
            take_links=plan.options.follow_links and item.purpose.is_page,
            revalidate=revalidate,
            needs_body=self._needs_body,
            credentials=plan.credentials,
            limiter=limiter,
            patience=LONGEST_SLEEP,
            progress=item.progress,
            kind=item.kind,
            take_sitemaps=follow.wants_sitemaps(plan, item),
            jars=jars,
            recall=(lambda url: recall(url + route) if recall else None) if route else recall,
            reading=follow.reading(plan, item),
            may_reuse=lambda earlier: not earlier.rendered_hash and not is_wanted(plan, earlier),
            may_redirect_to=lambda url: plan.may_redirect(item, url),
            max_redirects=link_check.MAX_REDIRECTS if plan.options.check_links else 0,
        )

    def finish(
        self, item: Item, request: FetchRequest, result: FetchResult, jars: CookieJars, context: RenderContext
    ) -> Finding:
        """Applies the run's rules to a result, and renders its page if the run asks for that."""
        plan = self.plan
        result.document.url = result.document.url.partition("#")[0] + _route_of(item)
        if self._is_no_document(item, result):
            result = _left_out(result, Outcome.FILTERED, Cause.CONTENT_TYPE)
        if (
            result.document.redirect_chain
            and result.outcome in _ANSWERED
            and plan.is_redirect_out_of_scope(item, result.document.url)
        ):
            result = _left_out(result, Outcome.FILTERED, Cause.OUT_OF_SCOPE)
        if item.purpose.is_page and result.outcome == Outcome.FETCHED and is_wanted(plan, result.document):
            result = self._renderer.render(result, request.reading, context, jars)
        if self._has_lost_login(item, result):
            result = _left_out(result, Outcome.FAILED, Cause.LOGIN_LOST)
        elif plan.options.name and result.is_worse_than_earlier:
            result = FetchResult(
                Document(url=result.document.url),
                Outcome.FAILED,
                "the page broke off",
                retryable=True,
                cause=Cause.NETWORK,
            )
        result.document.run_id = "" if plan.single else plan.run_id
        return self._finding(item, result)

    def _is_no_document(self, item: Item, result: FetchResult) -> bool:
        """A body without a real type was read only because it might be a document."""
        document = result.document
        if document.content_type != UNTYPED or result.outcome != Outcome.FETCHED or not item.purpose.is_page:
            return False
        return tuple(self.plan.config.content_types) == WITH_DOCUMENTS and not document_kind(
            document.raw or b""
        )

    def _has_lost_login(self, item: Item, result: FetchResult) -> bool:
        if not self.plan.options.expect or not item.purpose.is_page:
            return False
        if result.cause == Cause.OUT_OF_SCOPE:
            return logins.signs_in(result.document.url)
        return result.document.lacks_expected or result.document.status == 401

    def _finding(self, item: Item, result: FetchResult) -> Finding:
        """Decides whether the item is queued again, and otherwise finds the URLs that it leads to."""
        if result.outcome == Outcome.POSTPONED:
            item.progress, item.site = result.progress, result.next_site
            return Finding(item, result, retry_in=result.wait)
        if (pause := self._pause_before_next_round(item, result)) is not None:
            item.attempts, item.progress, item.site = item.attempts + 1, None, site_of(item.url)
            return Finding(
                item, result, retry_in=pause + backoff(item.attempts + 1, 1, LONGEST_PAUSE, jitter=0)
            )
        if item.purpose is SITEMAP:
            return Finding(item, result, self._sitemap_entries(item, result))
        if not item.purpose.is_captured:
            result.document.raw = None
        result.document.change = self._change(result)
        return Finding(item, result, follow.from_document(self.plan, item, result, self._queued))

    def _pause_before_next_round(self, item: Item, result: FetchResult) -> float | None:
        """Returns None if the result is final."""
        if self.plan.single or item.attempts + 1 >= ROUNDS or item.via == Via(Source.USUAL_PLACE):
            return None
        if result.cause == Cause.ROBOTS_UNAVAILABLE and _origin_answered_before(item):
            return min(FAILURE_SECONDS, self.plan.config.robots_ttl)
        return 0 if result.retryable else None

    def _change(self, result: FetchResult) -> Change:
        earlier, change = result.earlier, result.document.change
        if earlier and self.plan.content and change == "changed":
            is_same = is_same_content(earlier.with_body(), result.document, Converter(self.plan.content).read)
            return "unchanged" if is_same else "changed"
        return change

    def _sitemap_entries(self, item: Item, result: FetchResult) -> list[Item]:
        raw, result.document.raw = result.document.raw, None
        if result.outcome == Outcome.FETCHED:
            try:
                return follow.from_sitemap(self.plan, item, result.document.url, parse_sitemap(raw or b""))
            except CrawlerdError as error:
                result.reason, result.cause = str(error), Cause.NOT_A_SITEMAP
        if item.via == Via(Source.USUAL_PLACE) and not result.retryable:
            result.outcome, result.reason = Outcome.FETCHED, ""  # Nothing has said that a sitemap is there.
            return []
        log.info("cannot read the sitemap %s: %s", item.url, result.reason)
        result.outcome = Outcome.FAILED
        return []
