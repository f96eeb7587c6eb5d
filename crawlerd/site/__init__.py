"""Polite web crawling, with no database and no global state.

    from crawlerd.site import crawl

    for document in crawl("example.org", max_pages=50):
        print(document.url, document.title)

The names in `__all__` are public. The modules inside this package are not, except `postgres`.
"""

from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.net.client import Client as HttpClient
from crawlerd.site.config import Budget, Config, Depth
from crawlerd.site.converter import extract_content
from crawlerd.site.crawler import Crawl, Crawler, CrawlError
from crawlerd.site.credentials import Cookie, read_cookies
from crawlerd.site.export import Writer
from crawlerd.site.fetcher import Fetcher
from crawlerd.site.frontier import Frontier, Item, MemoryFrontier
from crawlerd.site.link_check import BadLink
from crawlerd.site.pace import Limiter
from crawlerd.site.plan import CrawlOptions
from crawlerd.site.request import CrawlMetrics, Fetches, FetchRequest, FetchResult, Outcome
from crawlerd.site.result import FetchError, Result
from crawlerd.site.rules.document import Document, Link
from crawlerd.site.rules.html import HtmlLinkExtractor, LinkExtractor
from crawlerd.site.rules.media import (
    DEFAULT_CONTENT_TYPES,
    is_html,
    is_retryable_status,
    is_xml,
    parse_content_type,
    status_text,
)
from crawlerd.site.rules.robots import Robots
from crawlerd.site.rules.sitemaps import NotASitemap, Sitemap, SitemapEntry, parse_sitemap
from crawlerd.site.rules.urls import InvalidUrl, is_same_site, normalize_url, public_url, registrable_domain
from crawlerd.site.store import Closed, MemoryStore, NotFound, Stats, Store
from crawlerd.site.whole_site import crawl

__all__ = [
    "DEFAULT_CONTENT_TYPES",
    "BadLink",
    "Budget",
    "Closed",
    "Config",
    "ConfigError",
    "Cookie",
    "Crawl",
    "CrawlError",
    "CrawlMetrics",
    "CrawlOptions",
    "Crawler",
    "CrawlerdError",
    "Depth",
    "Document",
    "FetchError",
    "FetchRequest",
    "FetchResult",
    "Fetcher",
    "Fetches",
    "Frontier",
    "HtmlLinkExtractor",
    "HttpClient",
    "InvalidUrl",
    "Item",
    "Limiter",
    "Link",
    "LinkExtractor",
    "MemoryFrontier",
    "MemoryStore",
    "NotASitemap",
    "NotFound",
    "Outcome",
    "Result",
    "Robots",
    "Sitemap",
    "SitemapEntry",
    "Stats",
    "Store",
    "Writer",
    "crawl",
    "extract_content",
    "is_html",
    "is_retryable_status",
    "is_same_site",
    "is_xml",
    "normalize_url",
    "parse_content_type",
    "parse_sitemap",
    "public_url",
    "read_cookies",
    "registrable_domain",
    "status_text",
]
