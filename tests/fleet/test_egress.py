"""Company networks: a proxy, a private authority, and allow lists."""

import json
import socket
import ssl
import threading
from contextlib import suppress

import pytest
import trustme

from crawlerd.net import errors
from crawlerd.net.client import Client, Egress
from crawlerd.net.guard import Guard
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import Publisher
from tests.net.test_net import get
from tests.relay import hang_up, pipe
from tests.support import goods, page


class Proxy:
    """Takes every name to mean loopback, and notes the head of each connection's first request."""

    def __init__(self):
        self.heads, self.listener = [], socket.create_server(("127.0.0.1", 0))
        self.url = f"http://user:s%40cret@127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def ports(self, method):
        return {port for asked, port, _ in self.heads if asked == method}

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self.listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with client, client.makefile("rb", 0) as stream:
            if line := stream.readline():
                method, target, version = line.decode().split()
                headers = b"".join(iter(stream.readline, b"\r\n"))
                authority, _, path = target.removeprefix("http://").partition("/")
                self.heads.append((method, port := int(authority.rpartition(":")[2]), headers))
                with socket.create_connection(("127.0.0.1", port)) as server:
                    if method == "CONNECT":
                        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    else:
                        server.sendall(
                            f"{method} /{path} {version}\r\n".encode()
                            + headers
                            + b"Connection: close\r\n\r\n"
                        )
                    threading.Thread(target=pipe, args=(client, server), daemon=True).start()
                    pipe(server, client)


@pytest.fixture
def proxy():
    yield (proxy := Proxy())
    hang_up(proxy.listener)
    proxy.listener.close()


@pytest.fixture
def secure(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "shop.example").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Host(tls=context) as host:
        host.ca_file = str(tmp_path / "ca.pem")
        yield host


def test_every_request_takes_the_proxy_and_the_extra_authority(world, proxy, secure):
    mill = Publisher("mill.example", secure, world.dedi)
    mill.publish(goods("c"))
    world.dedi.enlist(NETWORK, "mill.example", mill.index_url)
    world.keys |= {"proxyUrl": proxy.url, "webPrivateHosts": "127.0.0.1"}
    refused = world.run("sync", expect=1, LOG_LEVEL="debug")
    assert "caFile" in refused.stdout
    assert "cret" not in refused.stdout + refused.stderr
    world.keys["caFile"] = secure.ca_file
    world.run("sync")
    world.assert_holds(goods("c"))
    assert [proxy.ports(each) for each in ("CONNECT", "GET", "POST")] == [
        {secure.port},
        {world.dedi.port},
        {world.discovery.port},
    ]
    assert all(b"Proxy-Authorization: Basic dXNlcjpzQGNyZXQ=" in headers for _, _, headers in proxy.heads)
    assert not any("proxy-authorization" in request.headers for request in secure.log)
    proxy.heads.clear()
    assert json.loads(world.run("crawl", page(secure, "/"), "--json").stdout)["fetched"] == 1
    assert proxy.ports("CONNECT") == {secure.port}


def test_exceptions_go_direct_and_proxy_variables_are_ignored(world, proxy):
    world.publisher("mill.example").publish(goods("c"))
    world.run("sync", CRAWLERD_PROXY_URL=proxy.url, CRAWLERD_NO_PROXY="127.0.0.0/8", http_proxy=proxy.url)
    assert (world.on_sale(), proxy.heads) == ({"c"}, [])


def test_what_the_guard_can_promise_behind_a_proxy(proxy, secure):
    def only_the_proxy_knows(name):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    secure.put("/", "ok")
    url, egress = f"https://shop.example:{secure.port}/", Egress(proxy.url, ca_file=secure.ca_file)
    with pytest.raises(errors.Forbidden):
        get(Client(Guard(), egress, resolver=lambda name: ["127.0.0.1"]), url)
    with pytest.raises(errors.Forbidden):
        get(Client(Guard(), egress), secure.url)
    assert proxy.heads == []
    assert get(Client(Guard(), egress, resolver=only_the_proxy_knows), url) == b"ok"


def test_the_two_allow_lists_are_apart(world):
    mill = world.publisher("mill.example")
    mill.publish(goods("c"))
    assert world.sync(privateHosts="", webPrivateHosts="127.0.0.1") == {mill.index_url: "forbidden_address"}
    assert "private or reserved" in world.run("crawl", page(world.host, "/"), expect=1).stdout
    assert world.host.log == []
