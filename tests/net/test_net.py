import gzip
import itertools
import ssl
import subprocess
import time
import zlib
from datetime import UTC, datetime
from ipaddress import ip_address

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from crawlerd.net import errors, inflate, retry, sockets
from crawlerd.net.client import Client, Egress
from crawlerd.net.connection import request_head
from crawlerd.net.guard import Guard, HostList
from crawlerd.net.target import RequestTarget
from crawlerd.sandbox.host import Host
from tests.support import program


def get(client, url, seconds=10):
    with client.open("GET", RequestTarget.parse(url), time.monotonic() + seconds) as response:
        return b"".join(response.chunks())


PRIVATE = """localhost a.LOCALHOST. 127.0.0.1 2130706433 0x7f.1 0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.169.254
100.64.0.1 192.0.0.8 192.0.2.1 198.19.0.1 198.51.100.1 203.0.113.1 240.0.0.1 [::1] [::] [fd00::1] [fe80::1]
[::ffff:10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::]"""


@pytest.mark.parametrize("spelling", PRIVATE.split())
def test_the_guard_refuses_private_hosts_in_any_spelling(spelling):
    with pytest.raises(errors.Forbidden):
        Guard().check(RequestTarget.parse(f"http://{spelling}/").host)


def test_the_allow_list_opens_only_what_it_names():
    guard = Guard(allowed=HostList.of(["10.1.0.0/16", "corp.example"]))

    def allows(host, *addresses):
        try:
            return guard.check(host, map(ip_address, addresses)) is None
        except errors.Forbidden:
            return False

    assert [
        allows("10.1.2.3"),
        allows("x.example", "10.1.0.1"),
        allows("files.corp.example", "10.9.0.1"),
    ] == [True] * 3
    assert [
        allows("10.2.0.1"),
        allows("evilcorp.example", "10.9.0.1"),
        allows("x", "8.8.8.8", "10.9.0.1"),
    ] == [False] * 3


def test_a_name_that_resolves_to_a_private_address_is_never_contacted(host):
    with pytest.raises(errors.Forbidden) as caught:
        get(Client(Guard(), resolver=lambda name: ["127.0.0.1"]), f"http://shop.example:{host.port}/")
    assert host.log == []
    assert "127.0.0.1" not in str(caught.value)


def test_the_checked_address_is_the_one_contacted(host):
    host.put("/", "ok")
    answers = iter([["127.0.0.2"], ["127.0.0.3"]])
    client = Client(Guard(allowed=HostList.of(["127.0.0.2"])), resolver=lambda name: next(answers))
    assert get(client, f"http://shop.example:{host.port}/") == b"ok"
    assert (host.log[0].address, host.log[0].headers["host"]) == ("127.0.0.2", f"shop.example:{host.port}")


@pytest.fixture
def secure(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("shop.example").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Host(tls=context) as host:
        host.put("/", "secure")
        host.ca_file = str(tmp_path / "ca.pem")
        yield host


def loopback(name):
    return ["127.0.0.1"]


def test_tls_is_verified_against_the_name_and_errors_name_the_fix(secure):
    trusting = Client(egress=Egress(ca_file=secure.ca_file), resolver=loopback)
    assert [get(trusting, f"https://shop.example:{secure.port}/") for _ in range(2)] == [b"secure"] * 2
    with pytest.raises(errors.TlsFailure, match="certificate for this name"):
        get(trusting, f"https://other.example:{secure.port}/")
    with pytest.raises(errors.TlsFailure, match="caFile"):
        get(Client(resolver=loopback), f"https://shop.example:{secure.port}/")


@pytest.mark.parametrize("trusted", ["root.pem", "issuer.pem"])
@pytest.mark.parametrize(
    "defaults", [0, ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN], ids=["3.11", "3.13"]
)
def test_a_company_authority_is_trusted_on_every_python(tmp_path, monkeypatch, trusted, defaults):
    """Plain `openssl req` makes authorities without the keyUsage extension. curl accepts them."""
    (tmp_path / "empty.cnf").touch()
    for name, options in {
        "root": "-addext basicConstraints=CA:TRUE",
        "issuer": "-addext basicConstraints=CA:TRUE -CA root.pem -CAkey root.key",
        "shop": "-addext subjectAltName=DNS:shop.example -CA issuer.pem -CAkey issuer.key",
    }.items():
        request = f"req -x509 -config empty.cnf -newkey ed25519 -nodes -subj /CN={name} {options}"
        command = [program("openssl"), *request.split(), "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    chain = tmp_path / "chain.pem"
    chain.write_text(
        "".join((tmp_path / name).read_text() for name in ("shop.pem", "issuer.pem", "shop.key"))
    )
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(chain)
    default_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    default_context.verify_flags |= defaults
    monkeypatch.setattr(ssl, "create_default_context", lambda: default_context)
    with Host(tls=server) as host:
        host.put("/", "secure")
        client = Client(egress=Egress(ca_file=str(tmp_path / trusted)), resolver=loopback)
        assert get(client, f"https://shop.example:{host.port}/") == b"secure"


def drip(host, start):
    yield start
    while not host.closed.wait(0.02):
        yield b"a"


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_dripping_cannot_outlast_the_deadline(host, secure, start):
    client = Client(egress=Egress(ca_file=secure.ca_file), resolver=loopback)
    for server, scheme in ((host, "http"), (secure, "https")):
        # This leaves a connection open, so that the handshake need not fit into the short deadline.
        get(client, f"{scheme}://shop.example:{server.port}/absent")
        server.routes["/drip"] = lambda request, server=server: drip(server, start)
        with pytest.raises(errors.Timeout):
            get(client, f"{scheme}://shop.example:{server.port}/drip", 0.4)


def test_a_resolver_that_hangs_cannot_outlast_the_deadline(host):
    with pytest.raises(errors.Unreachable, match="lookup timed out"):
        get(Client(resolver=lambda name: host.closed.wait()), "http://shop.example/", 0.1)


def test_connections_are_kept_alive(host, monkeypatch):
    opened, connect = [], sockets.connect
    monkeypatch.setattr(sockets, "connect", lambda *given: opened.append(given) or connect(*given))
    client, url = Client(), host.put("/", "x" * 300_000)
    assert [len(get(client, each)) for each in (url, url + "absent", url)] == [300_000, 9, 300_000]
    assert len(opened) == 1


@pytest.mark.parametrize(
    "raw",
    [
        b"Content-Length: 9\r\n\r\nshort",
        b"Content-Length: 9, 9\r\n\r\nshort",
        b"no colon\r\nContent-Length: 9\r\n\r\nshort",
        b"Content-Type: text/html\r\n",
        b"Content-Length: 2\r\nContent-Length: 5\r\n\r\nshort",
        b"Transfer-Encoding: chunked\r\n\r\n5\r\nshort\r\n",
    ],
)
def test_a_body_cut_short_is_an_error(host, raw):
    host.routes["/"] = lambda request: [b"HTTP/1.1 200 OK\r\n" + raw]
    with pytest.raises(errors.Broken):
        get(Client(), host.url)


@given(st.binary(max_size=300), st.integers(1, 50), st.integers(1, 3))
def test_gunzip_does_not_depend_on_how_the_bytes_arrive(data, step, members):
    packed = gzip.compress(data) * members + b"\0\0"
    assert (
        b"".join(inflate.gunzipped(packed[i : i + step] for i in range(0, len(packed), step)))
        == data * members
    )


def test_damage_and_bombs():
    with pytest.raises(errors.Corrupt):
        b"".join(inflate.gunzipped([gzip.compress(b"hello")[:-3]]))
    sizes = itertools.islice(map(len, inflate.gunzipped([gzip.compress(bytes(50_000_000), 1)])), 10)
    assert max(sizes) <= 256 * 1024
    assert b"".join(inflate.deflated([zlib.compress(b"a")])) == b"".join(
        inflate.deflated([zlib.compress(b"a")[2:-4]])
    )


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("2", 2),
        ("Fri, 01 Jan 2027 00:00:03 GMT", 3),
        ("1m0s", 0),
        ("-5", 0),
        ("Thu, 01 Jan 2026 00:00:00 GMT", 0),
        ("", 0),
    ],
)
def test_retry_after(header, seconds):
    assert retry.retry_after(header, datetime(2027, 1, 1, tzinfo=UTC)) == seconds


def test_interim_replies_are_skipped_and_folded_headers_joined(host):
    hints = b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n"
    host.routes["/"] = lambda request: [
        hints + b"HTTP/1.1 200 OK\r\nETag: a\r\n b\r\nContent-Length: 2\r\n\r\nok"
    ]
    with Client().open("GET", RequestTarget.parse(host.url), time.monotonic() + 10) as response:
        assert (response.status, response.headers.get("etag"), b"".join(response.chunks())) == (
            200,
            "a b",
            b"ok",
        )


@pytest.mark.parametrize("odd", [b"Bad Name: x", b"no colon", b": x", b"Set-Cookie: a=b\r\n" * 120 + b"A: b"])
def test_an_odd_header_costs_neither_the_later_ones_nor_the_body(host, odd):
    rest = b"\r\nX-Robots-Tag: noindex\r\nTransfer-Encoding: Chunked \r\n\r\n2\r\nok\r\n0\r\n\r\n"
    host.routes["/"] = lambda request: [b"HTTP/1.1 200 OK\r\n" + odd + rest]
    with Client().open("GET", RequestTarget.parse(host.url), time.monotonic() + 10) as response:
        assert (response.headers.get("x-robots-tag"), b"".join(response.chunks())) == ("noindex", b"ok")


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/a b", {}),
        ("/a HTTP/1.1\r\nX: y", {}),
        ("/", {"X": "a\r\nForged: 1"}),
        ("/", {"X": "a\nb"}),
        ("/", {"X": "a\rb"}),
        ("/", {"X": "a\0"}),
        ("/", {"X: y\r\nForged": "1"}),
        ("/", {"": "1"}),
        ("/", {"X": "€"}),
    ],
)
def test_no_text_can_add_a_line_to_a_request(path, headers):
    with pytest.raises(ValueError, match=r"HTTP does not allow|latin-1"):
        request_head("GET", path, headers, None)


def test_a_post_states_its_length_even_without_a_body():
    assert (
        request_head("POST", "/", {"Host": "a"}, None)
        == b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n"
    )
    assert request_head("GET", "/", {"Host": "a"}, None) == b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
