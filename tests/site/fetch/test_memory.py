"""A failed fetch frees its body at once, without the help of the garbage collector."""

import gc
import gzip
import logging
import socket
import time
from dataclasses import replace

import pytest

from crawlerd.net.errors import Unreachable
from crawlerd.net.target import RequestTarget
from crawlerd.sandbox.server import Reply
from crawlerd.site import Config, Crawler, CrawlOptions, Fetcher

BODY = b"the body of the failed page " * 2000
CONFIG = Config(private_hosts=["127.0.0.0/8"], per_host_delay=0, max_retries=0, denied_hosts=["127.0.0.2"])
TEXT = {"Content-Type": "text/plain"}
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n"

FAILURES = {
    "cut short": lambda host: [HEAD + b"Content-Length: 999999\r\n\r\n" + BODY],
    "bad chunk": lambda host: [
        HEAD + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\nzz\r\n" % (len(BODY), BODY)
    ],
    "corrupt gzip": lambda host: Reply(
        200, gzip.compress(BODY * 20)[:-8] + bytes(8), TEXT | {"Content-Encoding": "gzip"}
    ),
    "timeout": lambda host: stalled(host),
}


def stalled(host):
    yield HEAD + b"Content-Length: 999999\r\n\r\n" + BODY
    host.hang()


class BrokenExtractor:
    def extract(self, html, url):
        raise RuntimeError("a bug") from ValueError()


@pytest.fixture
def bodies_in_cycles():
    """Turns the collector off, and yields a function that counts the bodies which only a cycle keeps alive."""

    def count():
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        held = gc.get_referents(*gc.garbage)
        return sum(isinstance(each, bytes | bytearray) and BODY[:28] in each for each in held)

    gc.collect()
    gc.disable()
    yield count
    gc.set_debug(0)
    gc.garbage.clear()
    gc.enable()


def frames_of(error):
    return [name for name in ("__traceback__", "__cause__", "__context__") if getattr(error, name)]


@pytest.mark.parametrize("failure", FAILURES)
def test_a_broken_reply_leaves_no_body_in_a_cycle(host, bodies_in_cycles, failure):
    host.routes["/"] = lambda request: FAILURES[failure](host)
    with Fetcher(replace(CONFIG, fetch_timeout=1 if failure == "timeout" else 20)) as fetcher:
        result = fetcher.fetch(host.url)
    assert result.outcome == "failed"
    frames = frames_of(result.error)
    del result
    assert (bodies_in_cycles(), frames) == (0, [])


@pytest.mark.parametrize("name", ["127.0.0.1", "unknown.example"])
def test_a_failed_connection_leaves_no_request_body_in_a_cycle(bodies_in_cycles, name):
    def resolver(host):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        target = RequestTarget.parse(f"http://{name}:{closed_port.getsockname()[1]}/")
        client = CONFIG.http_client(resolver)
        with pytest.raises(Unreachable), client.open("POST", target, time.monotonic() + 20, body=BODY):
            pass
    assert bodies_in_cycles() == 0


@pytest.mark.parametrize("location", ["mailto:a@b.example", "http://127.0.0.2/"])
def test_the_error_of_a_refused_redirect_has_no_frames(host, location):
    host.routes["/"] = lambda request: Reply(302, BODY, {"Location": location})
    with Fetcher(CONFIG) as fetcher:
        assert frames_of(fetcher.fetch(host.url).error) == []


def test_an_unexpected_error_in_a_crawl_leaves_no_body_in_a_cycle(host, bodies_in_cycles):
    host.put("/", BODY, "text/html")
    silent = logging.Logger("silent", logging.CRITICAL)  # pytest keeps log records, and so their tracebacks
    crawler = Crawler(fetcher=Fetcher(CONFIG, link_extractor=BrokenExtractor()), logger=silent)
    assert list(crawler.run(CrawlOptions(seeds=[host.url])).reasons) == [
        "failed: unexpected RuntimeError (a bug)"
    ]
    assert bodies_in_cycles() == 0
