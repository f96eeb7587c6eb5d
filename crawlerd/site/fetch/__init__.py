"""The parts of a fetch, which `crawlerd.site.fetcher` puts together."""
