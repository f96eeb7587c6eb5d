"""Crawls a site with crawlberg and writes each page with its Markdown as a JSON line. Arguments: OUTPUT SEED."""

import asyncio
import sys
from pathlib import Path

import crawlberg


async def write(file, seed):
    config = crawlberg.CrawlConfig(
        max_depth=100,
        max_pages=1_000_000,
        max_concurrent=10,
        rate_limit_ms=0,
        respect_robots_txt=True,
        stay_on_domain=True,
        browser=crawlberg.BrowserConfig(mode="never"),
        ssrf=crawlberg.SsrfPolicy(deny_private=False),
    )
    async for event in crawlberg.crawl_stream(crawlberg.create_engine(config), seed):
        if event.type == "page":
            file.write(f"{event}\n".encode())  # An event's text is its JSON.


if __name__ == "__main__":
    with Path(sys.argv[1]).open("wb") as output:
        asyncio.run(write(output, sys.argv[2]))
