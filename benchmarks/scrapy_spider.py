"""The reference for web crawling: a plain Scrapy spider that follows links and writes JSON Lines."""

import sys
from urllib.parse import urlsplit

import scrapy
from scrapy.crawler import CrawlerProcess
from scrapy.linkextractors import LinkExtractor


class Manual(scrapy.Spider):
    name = "manual"
    links = LinkExtractor()

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get(), "body": response.text}
        for link in self.links.extract_links(response):
            yield response.follow(link)


if __name__ == "__main__":
    output, *seeds = sys.argv[1:]
    settings = {
        "FEEDS": {output: {"format": "jsonlines", "overwrite": True}},
        "LOG_LEVEL": "ERROR",
        "ROBOTSTXT_OBEY": True,
        "TELNETCONSOLE_ENABLED": False,
        "DOWNLOAD_DELAY": 0,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
    }
    process = CrawlerProcess(settings)
    process.crawl(Manual, start_urls=seeds, allowed_domains=[urlsplit(seed).hostname for seed in seeds])
    process.start()
