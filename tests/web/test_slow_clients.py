"""Clients that stall, requests that are broken on the wire, and errors in the HTTP server itself."""

import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support import Daemon, children_of, wait_for

POST = b"POST /v1/runs HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
STALLS = {
    "nothing": b"",
    "half a head": HEALTH,
    "half a body": POST + b'Content-Length: 100\r\n\r\n{"seeds"',
    "half a chunk": CHUNKED + b"64\r\n{",
    "half a body that nobody reads": HEALTH + b"Content-Length: 100\r\n\r\n{",
    "never hangs up": HEALTH + b"Connection: close\r\n\r\n",
}
TCP_ESTABLISHED = 1


def node(dsn, seconds, roles="web", setup=""):
    """A node that waits `seconds` for a client. The Python code in `setup` runs before the node starts."""
    program = (
        "from crawlerd.web import slow_clients as s; from crawlerd.cli import main\n"
        f"s.REQUEST_SECONDS = s.REPLY_SECONDS = {seconds}\n{setup}\nmain()"
    )
    return Daemon(
        "--roles",
        roles,
        command=[sys.executable, "-c", program],
        DATABASE_URL=dsn,
        CRAWLERD_WEB_PRIVATE_HOSTS="127.0.0.1",
    )


def connect(daemon, sent):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(30)
    client.connect(("127.0.0.1", int(daemon.url.rpartition(":")[2])))
    client.sendall(sent)
    return client


def is_cut_off(client):
    return client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != TCP_ESTABLISHED


def everything_from(client):
    with client.makefile("rb") as reply:
        return reply.read()


def is_ready(daemon):
    """Calls /readyz on a new connection, which the server accepts after all earlier connections."""
    with connect(daemon, b"GET /readyz HTTP/1.0\r\n\r\n") as client:
        return everything_from(client).startswith(b"HTTP/1.0 200")


def test_a_python_without_tcp_notsent_lowat_serves(dsn):
    with node(dsn, 10, setup="vars(s.socket).pop('TCP_NOTSENT_LOWAT', None)") as daemon:
        assert is_ready(daemon)


@pytest.mark.parametrize("broken", ["s._ClientSocket.allow_reading_for", "s.ThreadWorker.handle_request"])
def test_an_exception_that_leaves_the_request_handler_is_logged(dsn, broken):
    with node(dsn, 10, setup=f"{broken} = lambda *_: 1 / 0") as daemon:
        with suppress(ConnectionError), connect(daemon, b"GET /?token=private HTTP/1.0\r\n\r\n") as client:
            everything_from(client)
        [record] = wait_for(lambda: daemon.logged("unexpected error in the HTTP server"), 10)
        assert (record["level"], "ZeroDivisionError" in record["traceback"]) == ("error", True)
        assert "private" not in "".join(daemon.output)
        daemon.output.clear()  # stop() fails on any traceback


def test_probes_answer_however_many_clients_stall(dsn):
    with node(dsn, 3600) as daemon:
        for name, sent in STALLS.items():
            with ExitStack() as stack:
                for _ in range(100):
                    stack.enter_context(connect(daemon, sent))
                assert is_ready(daemon), name
        with ExitStack() as stack:
            more_than_threads = [stack.enter_context(connect(daemon, HEALTH)) for _ in range(400)]
            assert is_ready(daemon)
            assert any(map(is_cut_off, more_than_threads))
        assert len(daemon.logged("cutting off slow clients")) == 1
        assert daemon.logged("replacing") == []


def test_clients_that_stall_or_drip_are_cut_off(dsn):
    with node(dsn, 0.5) as daemon, ExitStack() as stack:
        clients = {name: stack.enter_context(connect(daemon, sent)) for name, sent in STALLS.items()}
        dripping = stack.enter_context(connect(daemon, HEALTH + b"X-Slow: "))
        wait_for(lambda: is_cut_off(dripping) or not dripping.send(b"x"))
        wait_for(lambda: all(map(is_cut_off, clients.values())))
        assert everything_from(clients["half a body"]).startswith(b"HTTP/1.1 408")


def test_clients_that_never_read_their_reply_are_cut_off(dsn, host):
    size = 500_000
    url = host.put("/large", b"x" * size, "text/plain")
    with node(dsn, 2, "worker,web") as daemon, ExitStack() as stack:
        daemon.post("/v1/fetch", {"url": url})
        document = daemon.get(f"/v1/documents?url={url}").json()
        path = f"/v1/documents/{document['id']}/body"
        request = f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
        clients = [stack.enter_context(connect(daemon, request)) for _ in range(100)]
        assert is_ready(daemon)
        [worker] = children_of(daemon.child("web"))
        wait_for(lambda: len(list(Path(f"/proc/{worker}/fd").iterdir())) < 30)
        assert daemon.logged("cutting off slow clients")
        assert len(everything_from(clients[0])) < size
        assert len(daemon.get(path).data) == size


def test_a_broken_body_is_400_and_ends_the_connection(dsn):
    bodies = [b"zz\r\n", b"-1\r\n", b"\r\n", b"2\r\n{}XX", b"2\r\n{}\r\n0\r\nbad trailer\r\n\r\n"]
    with Daemon("--roles", "web", DATABASE_URL=dsn) as daemon:
        for path in (b"/v1/runs", b"/crawl/trigger", b"/console/sign-in"):
            for body in bodies:
                with connect(daemon, CHUNKED.replace(b"/v1/runs", path) + body + HEALTH + b"\r\n") as client:
                    reply = everything_from(client)
                assert (reply[:12], reply.count(b"HTTP/1.1 ")) == (b"HTTP/1.1 400", 1), (path, body)
        whole = b'{"seeds": ["http://127.0.0.1/"]}'
        for cut_short in (CHUNKED + b"64\r\n" + whole, POST + b"Content-Length: 100\r\n\r\n" + whole):
            with connect(daemon, cut_short) as client:
                client.shutdown(socket.SHUT_WR)
                assert everything_from(client).startswith(b"HTTP/1.1 400")
        with connect(daemon, CHUNKED + b"0" * 100_000) as client:
            assert everything_from(client).startswith(b"HTTP/1.1 400")
        assert daemon.request("POST", "/v1/runs", body=iter([whole[:5], whole[5:]])).status == 202
