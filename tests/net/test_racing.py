"""Connecting to a name with several addresses, some of which never answer."""

import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from ipaddress import ip_address

import pytest

from crawlerd.net import errors, sockets
from crawlerd.net.client import Client, Egress
from crawlerd.net.guard import Guard, HostList
from crawlerd.sandbox.host import Host
from tests.net.test_net import get
from tests.support import wait_for


@pytest.fixture
def shop():
    with Host() as host:
        host.put("/", "ok")
        host.named = f"http://shop.example:{host.port}/"
        yield host


@pytest.fixture
def silent(shop):
    """Makes addresses on the shop's port that never answer: Linux drops a SYN while the backlog is full."""
    with ExitStack() as stack:

        def make(count):
            addresses = [f"127.0.1.{number + 1}" for number in range(count)]
            for address in addresses:
                listener = stack.enter_context(socket.create_server((address, shop.port), backlog=0))
                stack.enter_context(socket.create_connection((address, shop.port)))
                assert select.select([listener], [], [], 30)[0]
            return addresses

        yield make


@pytest.fixture
def attempts(monkeypatch):
    made, begin = [], sockets._begin_connecting
    monkeypatch.setattr(sockets, "_begin_connecting", lambda *given: made.append(begin(*given)) or made[-1])
    return made


def still_open(attempts):
    return sum(sock.fileno() >= 0 for sock in attempts)


def test_the_ninth_address_answers_and_the_losers_are_closed(shop, silent, attempts):
    addresses = [*silent(8), "127.0.0.1"]
    assert get(Client(resolver=lambda name: addresses), shop.named) == b"ok"
    assert (len(attempts), still_open(attempts[:8]), len(shop.log)) == (9, 0, 1)


def test_a_proxy_s_addresses_race_too(shop, silent):
    addresses = [*silent(2), "127.0.0.1"]
    shop.put(shop.named, "by proxy")
    client = Client(egress=Egress(f"http://proxy.example:{shop.port}"), resolver=lambda name: addresses)
    assert get(client, shop.named) == b"by proxy"


def test_many_silent_addresses_hold_few_sockets(shop, silent, attempts, monkeypatch):
    monkeypatch.setattr(sockets, "_ATTEMPT_DELAY", 0.01)
    addresses, held, begin = [*silent(40), "127.0.0.1"], [], sockets._begin_connecting
    monkeypatch.setattr(
        sockets, "_begin_connecting", lambda *given: held.append(still_open(attempts)) or begin(*given)
    )
    assert get(Client(resolver=lambda name: addresses), shop.named) == b"ok"
    assert max(held) == 16


def test_a_refusal_starts_the_next_attempt_at_once(shop, monkeypatch):
    monkeypatch.setattr(sockets, "_MIN_ATTEMPT_DELAY", 3600)
    with socket.socket() as deaf:
        deaf.bind(("127.0.1.1", shop.port))
        assert get(Client(resolver=lambda name: ["127.0.1.1", "127.0.0.1"]), shop.named) == b"ok"
        with pytest.raises(errors.Unreachable, match="connection refused"):
            get(Client(resolver=lambda name: ["127.0.1.1"]), shop.named)


def test_the_race_ends_at_the_deadline(shop, silent, attempts):
    addresses = silent(3)
    with pytest.raises(errors.Unreachable, match="timed out"):
        get(Client(resolver=lambda name: addresses), shop.named, 0.5)
    assert still_open(attempts) == 0


def test_one_forbidden_address_stops_the_race_before_it_starts(shop, silent, attempts):
    addresses = [*silent(2), "127.0.0.1"]
    client = Client(Guard(allowed=HostList.of(["127.0.1.0/24"])), resolver=lambda name: addresses)
    with pytest.raises(errors.Forbidden):
        get(client, shop.named)
    assert attempts == []


def test_the_race_can_be_interrupted(shop, silent, attempts):
    addresses = silent(3)
    client = Client(resolver=lambda name: addresses)
    with ThreadPoolExecutor(1) as pool:
        thread, fetch = pool.submit(threading.get_ident).result(), pool.submit(get, client, shop.named, 60)
        wait_for(lambda: attempts)
        client.interrupt([thread])
        with pytest.raises(errors.Unreachable, match="interrupted"):
            fetch.result()
    assert still_open(attempts) == 0


def test_ipv4_and_ipv6_addresses_alternate():
    given = map(ip_address, ["::1", "::2", "::3", "127.0.0.1"])
    assert list(map(str, sockets.interleaved(list(given)))) == ["::1", "127.0.0.1", "::2", "::3"]
