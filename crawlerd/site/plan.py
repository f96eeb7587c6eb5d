"""What one run is asked to do, and which links belong to it. No I/O."""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from crawlerd.errors import ConfigError
from crawlerd.net.errors import Forbidden
from crawlerd.net.target import Target
from crawlerd.site.config import Budget, Config, Depth, host_policy
from crawlerd.site.credentials import Cookie, Credentials, header_problems
from crawlerd.site.frontier import Item
from crawlerd.site.result import FetchError
from crawlerd.site.rules.content import FORMS
from crawlerd.site.rules.document import Document
from crawlerd.site.rules.urls import InvalidUrl, normalize_url, site_of
from crawlerd.site.rules.via import Source, Via
from crawlerd.text import printable, without_credentials

MAX_SEEDS = 100_000
_UNLIMITED_HOPS = 1_000_000

Scope = Literal["site", "host", "prefix", "any"]


@dataclass(frozen=True, kw_only=True)
class CrawlOptions:
    """One run. It needs at least one seed or sitemap."""

    seeds: Sequence[str] = ()
    sitemaps: Sequence[str] = ()
    """Their entries become further seeds."""
    run_id: str = ""
    depth: Depth | int | None = Depth.STANDARD
    """A level, a number of link hops, or None for no limit."""
    budget: Budget = field(default_factory=Budget)
    follow_links: bool = True
    scope: Scope = "site"
    """Where links may lead: a seed's registrable domain, its host and port, its folder, or anywhere."""
    include: Sequence[str] = ()
    """Regular expressions. If there are any, a link must match one."""
    exclude: Sequence[str] = ()
    robots_sitemaps: bool = False
    """Also reads the sitemaps that the seeds' robots.txt names. Their entries count as links of the seed."""
    widen_on_redirect: bool = False
    """Where a seed redirects to joins the scope."""
    follow_refresh: bool = False
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """These and the cookies are sent only to the origins of the seeds or, if there are none, of the sitemaps."""
    cookies: Sequence[Cookie] = ()
    name: str = ""
    """The dataset that a durable run belongs to."""
    keep: float = 0
    """Seconds for which the dataset's older runs stay. 0 leaves that as it is."""
    content: str = ""
    """`markdown` or `text`. A page whose main content is the same then counts as unchanged."""
    idle_poll: float = 0.25
    on_document: Callable[[Document], object] | None = None
    """Errors in the callbacks are logged and do not end the run."""
    on_failure: Callable[[FetchError], object] | None = None


class Plan:
    """Options that were checked, with the defaults filled in."""

    def __init__(
        self, options: CrawlOptions, config: Config, *, single: bool = False, needs_body: bool = False
    ) -> None:
        problems = list(_problems(options))
        seeds, sitemaps = (_normalised(urls, problems) for urls in (options.seeds, options.sitemaps))
        if problems:
            raise ConfigError(problems[:20])
        budget = options.budget
        self.budget = replace(
            budget, pages=budget.pages or config.max_pages, duration=budget.duration or config.max_duration
        )
        self.run_id = options.run_id or secrets.token_hex(16)
        self.options = replace(options, seeds=seeds, sitemaps=sitemaps, run_id=self.run_id)
        self.config = config
        self._hosts = host_policy(config)
        self.single = single
        """One fetch for the API, which is not queued again after a failure."""
        self.needs_body = needs_body
        hops = options.depth.hops if isinstance(options.depth, Depth) else options.depth
        self.hops = _UNLIMITED_HOPS if hops is None else min(hops, _UNLIMITED_HOPS)
        starts = (*seeds, *sitemaps)
        self._areas = {self._area(url) for url in starts}
        self._include, self._exclude = (
            [re.compile(p) for p in each] for each in (options.include, options.exclude)
        )
        self.has_one_site = (
            options.scope != "any" and not sitemaps and len({site_of(url) for url in seeds}) == 1
        )
        self.credentials = None
        if options.headers or options.cookies:
            self.credentials = Credentials(
                {Target.split(url).origin for url in seeds or sitemaps}, options.headers, options.cookies
            )

    @property
    def site_concurrency(self) -> int:
        """One slow site must not take all of a run's requests from the others."""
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

    def sitemap(self, url: str, via: Via, anchor: str = "") -> Item:
        """Sitemaps from robots.txt come last. An index's files come after the pages that its others gave."""
        if via.source == Source.ROBOTS:
            priority = -1
        elif via.depth:
            priority = self._seed_priority - 1
        else:
            priority = self._seed_priority
        return Item(url, self.run_id, via.depth, priority, via.hint, "sitemap", anchor=anchor)

    @property
    def _seed_priority(self) -> int:
        return (self.hops + 1) * 10

    def passes_patterns(self, url: str) -> bool:
        included = not self._include or any(pattern.search(url) for pattern in self._include)
        return included and not self.excludes(url)

    def excludes(self, url: str) -> bool:
        return any(pattern.search(url) for pattern in self._exclude)

    def admits(self, url: str, anchor: str) -> bool:
        return self.refusal(url, anchor) is None

    def refusal(self, url: str, anchor: str = "") -> str | None:
        """Why a link to the URL would not be followed."""
        if not self.is_in_scope(url, anchor):
            return "it is outside the run's scope"
        if not self.passes_patterns(url):
            return "the include and exclude patterns leave it out"
        try:
            self._hosts.check(Target.split(url).host)
        except Forbidden as error:
            return str(error)
        return (
            "the link filter leaves it out"
            if self.config.link_filter and not self.config.link_filter(url)
            else None
        )

    def is_in_scope(self, url: str, anchor: str) -> bool:
        area = self._area(url)
        areas = (
            [area[: cut.end()] for cut in re.finditer("/", area)]
            if self.options.scope == "prefix"
            else [area]
        )
        return not self._areas.isdisjoint(areas) or bool(anchor and self._area(anchor) in areas)

    def _area(self, url: str) -> str:
        match self.options.scope:
            case "site":
                return site_of(url)
            case "host":
                return url.split("/", 3)[2]
            case "prefix":
                path = url.partition("://")[2].partition("?")[0]
                return path[: path.rfind("/") + 1]
        return ""


def _problems(options: CrawlOptions) -> Iterator[str]:
    lists = {name: getattr(options, name) for name in ("seeds", "sitemaps", "include", "exclude")}
    yield from (
        f"{name}: expected a list, not one string" for name, value in lists.items() if isinstance(value, str)
    )
    if not 0 < len(options.seeds) + len(options.sitemaps) <= MAX_SEEDS:
        yield f"at least one of seeds or sitemaps is required, and at most {MAX_SEEDS} in all"
    if not isinstance(options.depth, Depth | int | None) or (
        isinstance(options.depth, int) and options.depth < 0
    ):
        yield "depth: expected a Depth, a number of hops or None"
    if options.scope not in get_args(Scope):
        yield f"scope: expected one of {', '.join(get_args(Scope))}"
    if not re.fullmatch(r"[\w.-]{0,100}", options.run_id):
        yield "run_id: expected up to 100 letters, digits, dots and dashes"
    for pattern in (*options.include, *options.exclude):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            yield f"{printable(pattern, 100)} is not a regular expression: {error}"
    if options.name and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", options.name):
        yield "name: expected up to 100 letters, digits, dots, dashes and underscores"
    if options.content and options.content not in FORMS:
        yield f"content: expected one of {', '.join(FORMS)}"
    yield from header_problems(options.headers)


def _normalised(urls: Sequence[str], problems: list[str]) -> list[str]:
    normal = []
    for url in () if isinstance(urls, str) else urls:
        try:
            normal.append(normalize_url(url))
        except InvalidUrl as error:
            problems.append(f"{printable(without_credentials(url), 200)} cannot be fetched: {error}")
    return normal
