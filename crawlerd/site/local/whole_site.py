"""`crawl()`, the library's one-call way to crawl a site."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from crawlerd.site.config import Budget, Config, Depth
from crawlerd.site.fetch.credentials import Cookie
from crawlerd.site.local.crawler import Crawl, Crawler
from crawlerd.site.model.document import Document
from crawlerd.site.options.crawl_options import CrawlOptions, Render, Scope
from crawlerd.site.options.kinds import with_scheme
from crawlerd.site.options.table import BY_NAME, apply, whole_site_defaults
from crawlerd.site.report.result import FetchError
from crawlerd.site.store import ForgetfulStore


class Keywords(TypedDict, total=False):
    """The command's options under their REST names, and the fields of CrawlOptions. Times are in seconds."""

    sitemaps: Sequence[str]
    include: Sequence[str]
    exclude: Sequence[str]
    content_types: Sequence[str]
    denied_hosts: Sequence[str]
    drop: Sequence[str]
    fields: Sequence[str]
    columns: Sequence[str]
    allow_post: Sequence[str]
    robots_sitemaps: bool
    widen_on_redirect: bool
    follow_refresh: bool
    keep_to_scope: bool
    drop_copies: bool
    follow_links: bool
    skip_noindex: bool
    allow_private_hosts: bool
    requisites: bool
    check_links: bool
    internal_only: bool
    structured_data: bool
    linear_patterns: bool
    max_depth: int
    max_bytes: int
    max_host_pages: int
    max_host_errors: int
    max_links: int
    max_body: int
    concurrency: int
    max_duration: float
    delay: float
    timeout: float
    idle_poll: float
    user_agent: str
    expect: str
    wait_for: str
    select: str
    rows: str
    run_id: str
    content: Literal["markdown", "text"]
    scope: Scope
    render: Render
    accept: Sequence[int]
    budget: Budget
    headers: Mapping[str, str]
    cookies: Sequence[Cookie]
    on_document: Callable[[Document], object]
    on_failure: Callable[[FetchError], object]


def crawl(
    *seeds: str | Iterable[str],
    max_pages: int = 0,
    depth: Depth | int | None = None,
    config: Config | None = None,
    **keywords: Unpack[Keywords],
) -> Crawl:
    """Crawls the seeds' sites politely and yields documents as they arrive, keeping none of them.

    It stops after `max_pages` (500 unless the config says otherwise; -1 for no limit), and has no limit on hops
    or time unless given one. Other keywords are the command's options, such as `delay` and `denied_hosts`, with
    times in seconds, and the fields of CrawlOptions.
    """
    config = config or Config()
    options: dict[str, Any] = dict(keywords)
    urls = [url for each in seeds for url in ([each] if isinstance(each, str) else each)]
    chosen = whole_site_defaults()
    if "budget" in options or config.max_duration != Config.max_duration:
        del chosen["max_duration"]
    if config.max_links != Config.max_links:
        del chosen["max_links"]
    chosen |= {"seeds": [with_scheme(each) for each in urls], "depth": depth}
    if max_pages:
        chosen["max_pages"] = max_pages
    for name in options.keys() & BY_NAME.keys() - {"seeds"}:
        chosen[name] = options.pop(name)
    if "seeds" in options:
        raise TypeError("crawl() takes its seeds as positional arguments")
    run, config = apply(chosen, CrawlOptions(**options), config)
    return Crawler(config, store=ForgetfulStore()).crawl(run)
