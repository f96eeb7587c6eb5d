"""Runs a page's scripts in a browser that has no network of its own.

`pool` lends out browser processes, each of which runs `host`. `loader` makes their requests through the fetcher,
and `page` reads the result. Playwright is imported only in the browser process.
"""
