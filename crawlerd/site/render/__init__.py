"""Runs a page's scripts in a browser that has no network of its own.

`pool` holds the browser processes, each of which runs `host`. `page_job` gives one a page and enforces the limits,
`loader` makes its requests through the fetcher, and `page` reads the result.
Playwright is imported only in the browser process.
"""
