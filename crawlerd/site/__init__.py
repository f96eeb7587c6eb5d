"""Polite web crawling, with no database and no global state.

    from crawlerd.site import crawl

    for document in crawl("example.org", max_pages=50):
        print(document.url, document.title)

The names in `__all__` are public. The modules inside this package are not, except `postgres`.
"""

from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.net.client import Client as HttpClient
from crawlerd.site.config import Budget, Config, Depth
from crawlerd.site.content.converter import extract_content
from crawlerd.site.fetch.credentials import Cookie, read_cookies
from crawlerd.site.fetch.fetcher import Fetcher
from crawlerd.site.fetch.pace import Limiter
from crawlerd.site.fetch.request import CrawlMetrics, Fetches, FetchRequest, FetchResult, Outcome
from crawlerd.site.formats.media import (
    DEFAULT_CONTENT_TYPES,
    is_html,
    is_retryable_status,
    is_xml,
    parse_content_type,
    status_text,
)
from crawlerd.site.formats.robots import Robots
from crawlerd.site.formats.sitemaps import NotASitemap, Sitemap, SitemapEntry, parse_sitemap
from crawlerd.site.formats.urls import InvalidUrl, is_same_site, normalize_url, public_url, registrable_domain
from crawlerd.site.frontier import Frontier, Item
from crawlerd.site.local.crawler import Crawl, Crawler, CrawlError
from crawlerd.site.local.frontier import MemoryFrontier
from crawlerd.site.local.whole_site import crawl
from crawlerd.site.model.document import Document
from crawlerd.site.model.records import Link
from crawlerd.site.options.crawl_options import CrawlOptions
from crawlerd.site.output.writer import Writer
from crawlerd.site.parse.html import HtmlLinkExtractor, LinkExtractor
from crawlerd.site.report.link_check import BadLink
from crawlerd.site.report.result import FetchError, Result
from crawlerd.site.store import Closed, MemoryStore, NotFound, Stats, Store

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
