"""A run's checked options, its first items, and which links belong to it. No I/O."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import replace

from crawlerd.errors import ConfigError
from crawlerd.net.errors import Forbidden
from crawlerd.net.target import RequestTarget
from crawlerd.site.config import Config, Depth, host_policy
from crawlerd.site.fetch.credentials import Credentials
from crawlerd.site.fetch.request import FetchResult
from crawlerd.site.formats.urls import InvalidUrl, normalize_url, site_of
from crawlerd.site.frontier import Item
from crawlerd.site.model.document import Document
from crawlerd.site.model.purpose import Kind
from crawlerd.site.model.via import Source, Via
from crawlerd.site.options import logins, patterns
from crawlerd.site.options.crawl_options import CrawlOptions, problems_of, shape_of
from crawlerd.site.report.link_check import State, state_of
from crawlerd.text import printable, without_credentials

_UNLIMITED_HOPS = 1_000_000
_FILE_NAME = re.compile(r"/[^/]*\.[A-Za-z][A-Za-z0-9]{1,4}$")


class Plan:
    """A run's validated options, with defaults filled in. It makes the run's items and decides its scope."""

    def __init__(
        self, options: CrawlOptions, config: Config, *, single: bool = False, needs_body: bool = False
    ) -> None:
        problems = list(problems_of(options))
        seeds, sitemaps = (_normalised(urls, problems) for urls in (options.seeds, options.sitemaps))
        self._is_included = _matcher("include", options.include, options, problems)
        self._is_excluded = _matcher("exclude", options.exclude, options, problems)
        self.may_post_to = _matcher("allow_post", options.allow_post, options, problems)
        if problems:
            raise ConfigError(problems[:20])
        budget = options.budget
        # A link check that stops at the usual budget would pass a site that it has not seen.
        pages = -1 if options.check_links and config.max_pages == Config.max_pages else config.max_pages
        self.budget = replace(
            budget, pages=budget.pages or pages, duration=budget.duration or config.max_duration
        )
        self.run_id = options.run_id or secrets.token_hex(16)
        self.options = replace(options, seeds=seeds, sitemaps=sitemaps, run_id=self.run_id)
        self.config = config
        self.content = shape_of(options).content
        """If set, only this part of a page is compared with its earlier capture."""
        self._hosts = host_policy(config)
        self.single = single
        """True for the single URL of POST /v1/fetch, which is not queued again after a failure."""
        self.needs_body = needs_body
        self.hops = _hops(options.depth)
        self._scope_keys = {self._scope_key(url) for url in (*seeds, *sitemaps)}
        self._sites = {site_of(url) for url in (*seeds, *sitemaps)}
        self.has_one_site = _has_one_site(self.options)
        self.credentials = _credentials(self.options)
        self._avoids_sign_out = self.credentials is not None and not any(
            map(logins.names_sign_out, options.include)
        )

    @property
    def renders(self) -> bool:
        return self.options.render != "never"

    @property
    def site_concurrency(self) -> int:
        """The most requests in flight to one site, so that a slow site cannot use all of `concurrency`."""
        if self.credentials and self.credentials.has_cookies:
            return 1  # a reply may replace the session's cookie, and the next request needs the new one
        return self.config.concurrency if self.has_one_site else max(1, self.config.concurrency // 2)

    def first_items(self) -> list[Item]:
        via = Via(Source.API if self.single else Source.SEED)
        seeds = [self.page(url, via) for url in self.options.seeds]
        return [*seeds, *(self.sitemap(url, Via(Source.SITEMAP)) for url in self.options.sitemaps)]

    def page(self, url: str, via: Via, anchor: str = "") -> Item:
        priority = (self.hops - via.depth) * 10 if via.depth else self._seed_priority
        return Item(url, self.run_id, via.depth, priority, via.hint, anchor=anchor)

    def known_page(self, url: str, kind: Kind) -> Item:
        """Returns the item for a page of the dataset that no link has led to."""
        return Item(url, self.run_id, 1, 0, Via(Source.DATASET).hint, kind, anchor=url)

    def sitemap(self, url: str, via: Via, anchor: str = "") -> Item:
        """Sitemaps from robots.txt come after all pages. An index's sitemaps come after the entries already queued."""
        if via.is_discovered_sitemap:
            priority = -1
        elif via.depth:
            priority = self._seed_priority - 1
        else:
            priority = self._seed_priority
        return Item(url, self.run_id, via.depth, priority, via.hint, "sitemap", anchor=anchor)

    def requisite(self, url: str, via: Via) -> Item:
        """Requisites go first, so that a run which is cut short has whole pages."""
        return Item(url, self.run_id, via.depth, self._seed_priority + 1, via.hint, "requisite")

    def check(self, url: str, via: Via) -> Item:
        """Link checks go last, since a URL that was fetched as a page needs no check."""
        return Item(url, self.run_id, via.depth, -2, via.hint, "check")

    def may_redirect(self, item: Item, url: str) -> bool:
        """Applies to a redirect the filters that applied to the item, except that a redirect may leave the scope."""
        if item.purpose.is_page and item.depth > 0:
            return self.passes_patterns(url) and self._passes_filter(url)
        if item.via.is_sitemap_entry and item.purpose.is_page:
            return self.passes_patterns(url)
        return item.kind == "sitemap" or not self.excludes(url)

    def _passes_filter(self, url: str) -> bool:
        return self.config.link_filter is None or self.config.link_filter(url)

    @property
    def _seed_priority(self) -> int:
        return (self.hops + 1) * 10

    def passes_patterns(self, url: str) -> bool:
        included = not self.options.include or self._is_included(url)
        return included and not self.excludes(url)

    def excludes(self, url: str) -> bool:
        return self._is_excluded(url) or (self._avoids_sign_out and logins.signs_out(url))

    def sign_out_links(self, document: Document) -> set[str]:
        """Returns the page's links whose text says that they end the run's login."""
        if not self._avoids_sign_out:
            return set()
        return {link.href for link in document.links or () if logins.is_sign_out_label(link.text)}

    def leaves_unchecked(self, url: str) -> bool:
        return self.excludes(url) or (self.options.internal_only and not self._is_internal(url))

    def link_state(self, item: Item, result: FetchResult) -> State:
        return state_of(result, self.options.accept, is_internal=self._is_internal(item.url))

    def _is_internal(self, url: str) -> bool:
        return site_of(url) in self._sites

    def widens_scope(self, item: Item, target: str) -> bool:
        """Returns whether the target of the item's redirect joins the scope. A sign-in site never does."""
        if not self.options.widen_on_redirect or item.via.source != Source.SEED:
            return False
        return not logins.signs_in(target) and (self.credentials is None or self._is_internal(target))

    def is_redirect_out_of_scope(self, item: Item, target: str) -> bool:
        if (
            not self.options.keep_to_scope
            or not item.purpose.is_page
            or self.is_in_scope(target, item.anchor)
        ):
            return False
        if item.via.source == Source.SEED:
            return self.options.widen_on_redirect and not self.widens_scope(item, target)
        return item.depth > 0

    def admits(self, url: str, anchor: str) -> bool:
        return self.refusal(url, anchor) is None

    def refusal(self, url: str, anchor: str = "") -> str | None:
        """Returns why a link to the URL would not be followed, or None if it would be."""
        if not self.is_in_scope(url, anchor):
            return "it is outside the run's scope"
        if self._avoids_sign_out and logins.signs_out(url):
            return "it seems to sign out"
        if not self.passes_patterns(url):
            return "the include and exclude patterns leave it out"
        try:
            self._hosts.check(RequestTarget.split(url).host)
        except Forbidden as error:
            return str(error)
        return None if self._passes_filter(url) else "the link filter leaves it out"

    def is_in_scope(self, url: str, anchor: str) -> bool:
        if self.options.scope == "prefix":
            path = f"{_host_and_path(url)}/"
            enclosing = [path[: slash.end()] for slash in re.finditer("/", path)]
        else:
            enclosing = [self._scope_key(url)]
        if not self._scope_keys.isdisjoint(enclosing):
            return True
        return bool(anchor) and self._scope_key(anchor) in enclosing

    def _scope_key(self, url: str) -> str:
        """Returns the part of a URL that the scope compares: its site, its host or its folder."""
        match self.options.scope:
            case "site":
                return site_of(url)
            case "host":
                return url.split("/", 3)[2]
            case "prefix":
                return _FILE_NAME.sub("", _host_and_path(url)).removesuffix("/") + "/"
        return ""


def _host_and_path(url: str) -> str:
    return url.partition("://")[2].partition("?")[0]


def _hops(depth: Depth | int | None) -> int:
    hops = depth.hops if isinstance(depth, Depth) else depth
    if hops is None:
        return _UNLIMITED_HOPS
    return min(hops, _UNLIMITED_HOPS)


def _has_one_site(options: CrawlOptions) -> bool:
    if options.scope == "any" or options.sitemaps:
        return False
    return len({site_of(url) for url in options.seeds}) == 1


def _credentials(options: CrawlOptions) -> Credentials | None:
    if not options.headers and not options.cookies:
        return None
    origins = {RequestTarget.split(url).origin for url in options.seeds or options.sitemaps}
    return Credentials(origins, options.headers, options.cookies)


def _matcher(name: str, texts: Sequence[str], options: CrawlOptions, problems: list[str]) -> patterns.Matcher:
    try:
        return patterns.any_of(texts, linear=options.linear_patterns)
    except ValueError as error:
        problems.append(f"{name}: {error}")
        return lambda url: False


def _normalised(urls: Sequence[str], problems: list[str]) -> list[str]:
    if isinstance(urls, str):  # `problems_of` reports this.
        return []
    normal = []
    for url in urls:
        try:
            normal.append(normalize_url(url))
        except InvalidUrl as error:
            problems.append(f"{printable(without_credentials(url), 200)} cannot be fetched: {error}")
    return normal
