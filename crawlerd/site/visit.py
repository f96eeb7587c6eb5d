"""One item's turn: fetch it and work out what follows. The in-memory and the durable crawler both run this."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

from crawlerd.errors import CrawlerdError
from crawlerd.net.target import Target
from crawlerd.site.fetcher import ROBOTS_UNAVAILABLE, Fetcher
from crawlerd.site.frontier import Item
from crawlerd.site.pace import Limiter
from crawlerd.site.plan import Plan
from crawlerd.site.request import Fetches, FetchRequest, FetchResult, Outcome
from crawlerd.site.result import FetchError
from crawlerd.site.robots_cache import FAILURE_SECONDS
from crawlerd.site.rules.document import Document
from crawlerd.site.rules.html import absolute
from crawlerd.site.rules.media import status_text
from crawlerd.site.rules.sitemaps import NotASitemap, parse_sitemap
from crawlerd.site.rules.urls import site_of
from crawlerd.site.rules.via import Source, Via

log = logging.getLogger(__name__)

PATIENCE = 0.05
"""Longer waits go back to the frontier, so that they hold no thread."""
ROUNDS = 3
SITEMAP_LEVELS = 3
_MAX_REMEMBERED = 100_000


@dataclass
class Finding:
    item: Item
    result: FetchResult
    found: list[Item] = field(default_factory=list)
    retry_in: float | None = None
    """Set if the item goes back to the frontier."""

    @property
    def failure(self) -> FetchError | None:
        result, document = self.result, self.result.document
        if result.outcome != Outcome.FAILED or self.retry_in is not None or self.item.kind != "page":
            return None
        return FetchError(
            self.item.url, document.status, document.status_text, self.item.attempts + 1, result.error
        )

    @property
    def document(self) -> Document | None:
        """What the run delivers."""
        delivered = self.item.kind == "page" and self.result.outcome in (
            Outcome.FETCHED,
            Outcome.NOT_MODIFIED,
        )
        return self.result.document if delivered else None


def unfetched(item: Item, outcome: Outcome, reason: str, error: Exception | None = None) -> Finding:
    text = reason if outcome == Outcome.SKIPPED else status_text(0)
    return Finding(item, FetchResult(Document(url=item.url, status_text=text), outcome, reason, error))


def _comes_from_its_own_origin(item: Item) -> bool:
    """Then its robots.txt was there a while ago, and one failed refresh must not cost the rest of the site."""
    is_from_its_sitemap = item.depth > 0 and item.source_hint.startswith("sitemap")
    return is_from_its_sitemap or item.source_hint.startswith(f"link:{Target.split(item.url).origin}/")


class Visitor:
    def __init__(self, plan: Plan, fetcher: Fetches) -> None:
        self.plan = plan
        self._fetcher = fetcher
        self._queued_at: dict[str, int] = {}

    def note_queued(self, items: Iterable[Item]) -> None:
        """Call once items are safely in the frontier. Most links repeat, and are then not offered again."""
        if len(self._queued_at) > _MAX_REMEMBERED:
            self._queued_at = {}
        self._queued_at.update(
            (item.url, item.depth) for item in items if item.kind == "page" and len(item.url) < 300
        )

    def visit(self, item: Item, limiter: Limiter, *, revalidate: bool = True) -> Finding:
        plan = self.plan
        request = FetchRequest(
            item.url,
            item.depth,
            item.priority,
            source_hint=item.source_hint,
            take_links=plan.options.follow_links,
            is_sitemap=item.kind == "sitemap",
            revalidate=revalidate,
            needs_body=plan.needs_body,
            credentials=plan.credentials,
            limiter=limiter,
            patience=PATIENCE,
            progress=item.progress,
        )
        result = self._fetcher.fetch(request)
        result.document.run_id = "" if plan.single else plan.run_id
        if result.outcome == Outcome.POSTPONED:
            item.progress, item.site = result.progress, result.next_site
            return Finding(item, result, retry_in=result.wait)
        lost_robots = result.reason == ROBOTS_UNAVAILABLE and _comes_from_its_own_origin(item)
        if (result.retryable or lost_robots) and not plan.single and item.attempts + 1 < ROUNDS:
            item.attempts, item.progress, item.site = item.attempts + 1, None, site_of(item.url)
            pause = min(FAILURE_SECONDS, plan.config.robots_ttl) if lost_robots else 0
            return Finding(item, result, retry_in=pause + 2.0**item.attempts)
        if item.kind == "sitemap":
            return Finding(item, result, self._entries(item, result))
        return Finding(item, result, self._links(item, result))

    def _links(self, item: Item, result: FetchResult) -> list[Item]:
        plan, document, options = self.plan, result.document, self.plan.options
        if not (200 <= document.status < 300 or document.not_modified):
            return []
        found = [Item(document.url, plan.run_id, kind="seen")] if document.url != item.url else []
        is_seed, anchor = item.source_hint == "seed", item.anchor
        if is_seed and options.widen_on_redirect and document.url != item.url:
            anchor = document.url
        if options.follow_refresh and (target := document.refresh_url):
            # A seed's first refresh is its redirect. Any other is a link, so that a chain of them ends.
            if is_seed and options.widen_on_redirect and not item.anchor:
                found += [] if plan.excludes(target) else [plan.page(target, Via(Source.SEED), target)]
            elif item.depth < plan.hops and plan.admits(target, anchor):
                found.append(plan.page(target, Via(Source.LINK, item.depth + 1, document.url), anchor))
        if not options.follow_links or item.depth >= plan.hops:
            return found
        if is_seed and options.robots_sitemaps and isinstance(self._fetcher, Fetcher):
            robots = self._fetcher.robots(document.url)
            urls = (
                filter(None, (absolute(url, document.url) for url in robots.sitemaps[:1000]))
                if robots
                else ()
            )
            found += [plan.sitemap(url, Via(Source.ROBOTS), anchor) for url in urls]
        hop, hint, known = item.depth + 1, Via(Source.LINK, item.depth + 1, document.url), self._queued_at
        for link in () if document.nofollow else document.links or ():
            if known.get(link.href, hop + 1) > hop and not link.nofollow and plan.admits(link.href, anchor):
                found.append(plan.page(link.href, hint, anchor))
        return found

    def _entries(self, item: Item, result: FetchResult) -> list[Item]:
        plan, base = self.plan, result.document.url
        try:
            if result.outcome != Outcome.FETCHED:
                raise NotASitemap(result.reason)
            sitemap = parse_sitemap(result.document.raw or b"")
        except CrawlerdError as error:
            log.info("cannot read the sitemap %s: %s", item.url, error)
            result.outcome, result.reason = Outcome.FAILED, str(error)
            return []
        finally:
            result.document.raw = None
        hint = Source.SITEMAP_INDEX if item.depth else Source.SITEMAP
        pages = filter(None, (absolute(entry.loc, base) for entry in sitemap.pages))
        if item.source_hint == Source.ROBOTS:
            found = [
                plan.page(url, Via(hint, 1), item.anchor) for url in pages if plan.admits(url, item.anchor)
            ]
        else:
            found = [plan.page(url, Via(hint)) for url in pages if plan.passes_patterns(url)]
        if item.depth < SITEMAP_LEVELS:
            children = filter(None, (absolute(entry.loc, base) for entry in sitemap.sitemaps))
            found += [
                plan.sitemap(url, Via.from_hint(item.source_hint, item.depth + 1), item.anchor)
                for url in children
            ]
        return found
