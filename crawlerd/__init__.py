"""crawlerd: Beckn catalog sync and polite web crawling.

The public Python interface is `crawlerd.site` and `crawlerd.site.postgres`. Every other module is private.
"""

__version__ = "1.2.0"
