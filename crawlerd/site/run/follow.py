"""Chooses the items to queue after a page or a sitemap was fetched. No I/O."""

from collections.abc import Container, Iterable

from crawlerd.net.target import RequestTarget
from crawlerd.site.fetch.request import FetchResult
from crawlerd.site.formats.sitemaps import Sitemap
from crawlerd.site.frontier import Item
from crawlerd.site.model.causes import Cause
from crawlerd.site.model.document import Document
from crawlerd.site.model.purpose import CHECK, REQUISITE
from crawlerd.site.model.records import Reading
from crawlerd.site.model.via import Source, Via
from crawlerd.site.options.plan import Plan
from crawlerd.site.parse.resolver import absolute
from crawlerd.site.report.link_check import references_of
from crawlerd.site.run.queued import QueuedUrls

SITEMAP_LEVELS = 3
REQUISITE_LEVELS = 5
"""Style sheets and frames have requisites of their own, down to this many levels."""
_LEAD_NOWHERE = (Cause.OUT_OF_SCOPE, Cause.LOGIN_LOST)


def reading(plan: Plan, item: Item) -> Reading:
    options = plan.options
    if item.purpose is CHECK:
        return Reading(ids=True)
    if item.purpose is REQUISITE:
        return Reading(requisites=True)
    checks = options.check_links
    return Reading(options.structured_data, options.requisites, checks, checks, options.expect)


def wants_sitemaps(plan: Plan, item: Item) -> bool:
    """Returns whether the sitemaps in the item's robots.txt belong to the run."""
    return plan.options.robots_sitemaps and item.via.source == Source.SEED and _follows_links(plan, item)


def usual_sitemap(url: str) -> str:
    return f"{RequestTarget.split(url).origin}/sitemap.xml"


def from_document(plan: Plan, item: Item, result: FetchResult, queued: QueuedUrls) -> list[Item]:
    document = result.document
    if not (200 <= document.status < 300 or document.not_modified) or result.cause in _LEAD_NOWHERE:
        return []
    if item.purpose is CHECK:
        return _checks(plan, document, item.depth + 1, queued)
    if item.purpose is REQUISITE:
        return _requisites(plan, document, item.depth + 1, queued)
    found = _from_page(plan, item, result, queued)
    if plan.options.requisites and not document.filtered:
        found += _requisites(plan, document, 0, queued)
    if plan.options.check_links:
        found += _checks(plan, document, 0, queued, {each.url for each in found if each.kind == "page"})
    return found


def _requisites(plan: Plan, document: Document, level: int, queued: QueuedUrls) -> list[Item]:
    if level >= REQUISITE_LEVELS:
        return []
    via = Via(Source.REQUISITE, level, document.url)
    return [
        plan.requisite(url, via)
        for url in document.requisites or ()
        if not queued.has("requisite", url) and not plan.excludes(url)
    ]


def _checks(
    plan: Plan, document: Document, level: int, queued: QueuedUrls, new_pages: Container[str] = ()
) -> list[Item]:
    if level >= REQUISITE_LEVELS:
        return []
    urls = list(dict.fromkeys(target.partition("#")[0] for target in references_of(document)))
    if not plan.budget.limits_pages:  # Every page that is queued then gets a result, which checks it too.
        urls = [url for url in urls if url not in new_pages and not queued.has("page", url)]
    via, sign_out = Via(Source.CHECK, level, document.url), plan.sign_out_links(document)
    return [
        plan.check(url, via)
        for url in urls
        if not queued.has("check", url) and not plan.leaves_unchecked(url) and url not in sign_out
    ]


def _from_page(plan: Plan, item: Item, result: FetchResult, queued: QueuedUrls) -> list[Item]:
    document = result.document
    found, anchor = [], item.anchor
    if document.url != item.url:
        found.append(Item(document.url, plan.run_id, kind="seen"))
        if plan.widens_scope(item, document.url):
            anchor = document.url
    if item.via.source == Source.DATASET:
        return found  # Pages that link only to each other must not keep each other in the dataset.
    if plan.options.follow_refresh and document.refresh_url:
        found += _refresh(plan, item, document, anchor)
    if wants_sitemaps(plan, item):
        via = Via(Source.ROBOTS if result.sitemaps else Source.USUAL_PLACE)
        found += [
            plan.sitemap(url, via, anchor)
            for url in fetchable(result.sitemaps or [usual_sitemap(document.url)], document.url)
        ]
    if _follows_links(plan, item) and not document.nofollow:
        found += _links(plan, document, Via(Source.LINK, item.depth + 1, document.url), anchor, queued)
    return found


def from_sitemap(plan: Plan, item: Item, base: str, sitemap: Sitemap) -> list[Item]:
    found = _listed_pages(plan, item, fetchable((entry.loc for entry in sitemap.pages), base))
    if item.depth < SITEMAP_LEVELS:
        child_via = Via(item.via.source, item.depth + 1)
        children = fetchable((entry.loc for entry in sitemap.sitemaps), base)
        found += [plan.sitemap(url, child_via, item.anchor) for url in children]
    return found


def _listed_pages(plan: Plan, sitemap: Item, urls: Iterable[str]) -> list[Item]:
    """A sitemap's entries are seeds if the user named it, and links of a seed if robots.txt did."""
    source = Source.SITEMAP_INDEX if sitemap.depth else Source.SITEMAP
    if sitemap.via.is_discovered_sitemap:
        anchor = sitemap.anchor
        return [plan.page(url, Via(source, 1), anchor) for url in urls if plan.admits(url, anchor)]
    return [plan.page(url, Via(source)) for url in urls if plan.passes_patterns(url)]


def _follows_links(plan: Plan, item: Item) -> bool:
    return plan.options.follow_links and item.depth < plan.hops


def fetchable(references: Iterable[str], base: str) -> list[str]:
    return [url for each in references if (url := absolute(each, base))]


def _refresh(plan: Plan, item: Item, document: Document, anchor: str) -> list[Item]:
    """A seed's first meta refresh counts as a redirect. Others count as links, so the depth limit ends a chain."""
    target = document.refresh_url
    if plan.widens_scope(item, target) and not item.anchor:
        return [] if plan.excludes(target) else [plan.page(target, Via(Source.SEED), target)]
    if item.depth < plan.hops and plan.admits(target, anchor):
        return [plan.page(target, Via(Source.LINK, item.depth + 1, document.url), anchor)]
    return []


def _links(plan: Plan, document: Document, via: Via, anchor: str, queued: QueuedUrls) -> list[Item]:
    found, sign_out = [], plan.sign_out_links(document)
    for link in document.links or ():
        if link.nofollow or link.href in sign_out or queued.has("page", link.href, within_depth=via.depth):
            continue
        if plan.admits(link.href, anchor):
            found.append(plan.page(link.href, via, anchor))
    return found
