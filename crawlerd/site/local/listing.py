"""Lists the URLs that a site's sitemaps name, without fetching a page."""

import logging
from collections.abc import Iterator

from crawlerd.errors import CrawlerdError
from crawlerd.site.fetch.fetcher import Fetcher
from crawlerd.site.fetch.request import FetchRequest, Outcome
from crawlerd.site.formats.sitemaps import parse_sitemap
from crawlerd.site.model.via import Source, Via
from crawlerd.site.options.plan import Plan
from crawlerd.site.report.tally import explain
from crawlerd.site.run import follow

log = logging.getLogger(__name__)


def listed_urls(plan: Plan) -> Iterator[str]:
    """Yields each URL once. Raises CrawlerdError at the end if a sitemap could not be read."""
    sitemaps = [item for item in plan.first_items() if item.kind == "sitemap"]
    sitemaps += [
        plan.sitemap(follow.usual_sitemap(url), Via(Source.USUAL_PLACE)) for url in plan.options.seeds
    ]
    seen, unread = set[str](), 0
    with Fetcher(plan.config) as fetcher:
        for item in sitemaps:
            if item.key in seen:
                continue
            seen.add(item.key)
            is_a_guess = item.via == Via(Source.USUAL_PLACE)
            result = fetcher.fetch(FetchRequest(item.url, kind="sitemap", credentials=plan.credentials))
            robots = fetcher.robots(item.url) if is_a_guess else None
            named = follow.fetchable(robots.sitemaps, item.url) if robots else []
            sitemaps += [plan.sitemap(url, Via(Source.ROBOTS)) for url in named]
            try:
                if result.outcome != Outcome.FETCHED:
                    raise CrawlerdError(explain(result))
                sitemap = parse_sitemap(result.document.raw or b"")
            except CrawlerdError as error:
                if not (is_a_guess and named) or item.url in named:
                    log.warning("cannot read the sitemap %s: %s", item.url, error)
                    unread += 1
                continue
            for found in follow.from_sitemap(plan, item, result.document.url, sitemap):
                if found.kind == "sitemap":
                    sitemaps.append(found)
                elif found.key not in seen:
                    seen.add(found.key)
                    yield found.url
    if unread:
        raise CrawlerdError(f"{unread} of the sitemaps could not be read")
