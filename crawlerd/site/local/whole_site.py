"""`crawl()`, the library's one-call way to crawl a site."""

from typing import Any

from crawlerd.site.config import Config, Depth
from crawlerd.site.local.crawler import Crawl, Crawler
from crawlerd.site.options.kinds import with_scheme
from crawlerd.site.options.plan import CrawlOptions
from crawlerd.site.options.table import BY_NAME, apply, whole_site_defaults
from crawlerd.site.store import ForgetfulStore


def crawl(
    *seeds: str,
    max_pages: int = 0,
    depth: Depth | int | None = None,
    config: Config | None = None,
    **options: Any,
) -> Crawl:
    """Crawls the seeds' sites politely and yields documents as they arrive, keeping none of them.

    It stops after `max_pages` (500 unless the config says otherwise; -1 for no limit), and has no limit on hops
    or time unless given one. Other keywords are the command's options, such as `delay` and `denied_hosts`, with
    times in seconds, and the fields of CrawlOptions.
    """
    config = config or Config()
    chosen = whole_site_defaults()
    if "budget" in options or config.max_duration != Config.max_duration:
        del chosen["max_duration"]
    if config.max_links != Config.max_links:
        del chosen["max_links"]
    chosen |= {"seeds": [with_scheme(each) for each in seeds], "depth": depth}
    if max_pages:
        chosen["max_pages"] = max_pages
    for name in options.keys() & BY_NAME.keys() - {"seeds"}:
        chosen[name] = options.pop(name)
    if "seeds" in options:
        raise TypeError("crawl() takes its seeds as positional arguments")
    run, config = apply(chosen, CrawlOptions(**options), config)
    return Crawler(config, store=ForgetfulStore()).crawl(run)
