"""What the console says about catalogs and publishers, read over plain HTTP with no daemon."""

import io
import json
import secrets
import zipfile

import psycopg
import pytest
from falcon.testing import TestClient
from psycopg.conninfo import make_conninfo
from selectolax.lexbor import LexborHTMLParser

from crawlerd.catalog.kinds import POLL
from crawlerd.config.settings import Settings
from crawlerd.db import leadership, queue
from crawlerd.db.database import Database, Dsn
from crawlerd.db.migrate import migrate
from crawlerd.metrics import Metrics
from crawlerd.sandbox.network import NETWORK
from crawlerd.web.app import create_app
from crawlerd.web.console import revisions
from crawlerd.web.context import Context
from tests.support import World, crawlerd, goods

ID = "mill.example/flour"
HTML = {"Accept": "text/html"}


class Console:
    def __init__(self, world, **settings):
        context = Context(Settings(**settings), world.database, Metrics(), world.folder)
        key = {} if settings else {"Authorization": f"Bearer {context.callers[0].key}"}
        self.client = TestClient(create_app(context), headers={"Host": "localhost", **HTML, **key})
        self._world = world

    def page(self, address):
        reply = self.client.get(address.partition("#")[0])
        assert reply.status_code == 200, reply.text
        return LexborHTMLParser(reply.text)

    def texts(self, address, selector="main"):
        return [" ".join(node.text().split()) for node in self.page(address).css(selector)]

    def text(self, address, selector="main"):
        return " ".join(self.texts(address, selector))

    def follow(self, address, selector):
        return self.page(address).css_first(selector).attributes["href"]

    def press(self, address, label, expect=303, twice=False, **typed):
        form = next(
            each for each in self.page(address).css("form") if each.css_first("button").text() == label
        )
        hidden = {each.attributes["name"]: each.attributes["value"] for each in form.css("[type=hidden]")}
        body = "&".join(f"{name}={value}" for name, value in (hidden | typed).items())
        for _ in range(1 + twice):
            reply = self.client.post(form.attributes["action"], body=body)
            assert reply.status_code == expect, reply.text
        return reply

    def of(self, catalog_id):
        [(row_id,)] = self._world.sql(
            "SELECT id::text FROM crawlerd.catalog WHERE catalog_id = %(id)s", id=catalog_id
        )
        return f"/console/catalogs/{row_id}"


@pytest.fixture
def console(world):
    return Console(world)


@pytest.fixture
def mill(world):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID, price=1))
    world.sync()
    return mill


def tamper(world, entry):
    file = entry["changes"][-1] if "changes" in entry else entry["baseline"]
    world.host.put(world.path(file), "tampered")


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_search_ignores_case_in_every_script_and_finds_every_kind_of_id(server_dsn, tmp_path, locale):
    name = f"crawlerd_test_{secrets.token_hex(6)}"
    with psycopg.connect(server_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} ENCODING 'UTF8' LOCALE '{locale}' TEMPLATE template0")
        try:
            with (
                Database(Dsn(make_conninfo(server_dsn, dbname=name)), size=4) as db,
                World(db, tmp_path) as world,
            ):
                migrate(db)
                mill = world.publisher("mill.example")
                mill.publish(goods("mill.example/Épicerie"))
                mill.publish(goods("mill.example/Москва") | {"provider": {"id": "Straße-7"}})
                mill.publish(goods("ΑΓΟΡΆ-1"), "mill.example/inner")
                world.sync()
                console = Console(world)
                for typed, found in [
                    ("Épicerie", "Épicerie"),
                    ("éPICERIE", "Épicerie"),
                    ("москВА", "Москва"),
                    ("STRASSE", "Москва"),
                    ("αγορά", "inner"),
                ]:
                    page = LexborHTMLParser(console.client.get("/console/catalogs", params={"q": typed}).text)
                    assert [each.text() for each in page.css("td:first-child a")] == [f"mill.example/{found}"]
                assert console.client.get("/console/catalogs", params={"q": "ß" * 512}).status_code == 200
                assert console.client.get("/console/catalogs", params={"q": "x" * 513}).status_code == 400
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_every_failure_is_listed_paged_and_linked_to_its_publisher(world, console):
    tamper(world, world.publisher("mill.example").publish(goods(ID)))
    shops = {f"shop{number:02}.example" for number in range(55)}
    for shop in shops:
        world.host.put(world.publisher(shop).index_path, "not json")
    world.sync()
    assert "55 problems with indexes" in console.text("/console")
    assert ID in console.text("/console", "#failing-catalog")

    first = "/console/failures"
    second = console.follow(first, "[rel=next]")
    assert console.text(second, ".paging span") == "51 to 56 of 56 problems"
    named = [name for page in (first, second) for name in console.texts(page, "[data-label=Publisher] a")]
    assert sorted(named) == sorted({*shops, "mill.example"})
    assert console.texts(console.follow(second, "[rel=prev]"), "td") == console.texts(first, "td")
    assert console.texts(f"{first}?page=99", "td") == console.texts(second, "td")
    assert console.client.get(f"{first}?page=-1").status_code == 400

    assert "never read 1 index fails" in console.text("/console/publishers?q=SHOP07")
    publisher = console.follow(first, "[data-label=Publisher] a")
    assert console.texts(publisher, "#problems .advice") == [
        "For the seller: Serve the JSON file itself, as UTF-8."
    ]
    world.publishers["shop00.example"].publish(goods("shop00.example/c"))
    console.press(publisher, "Retry")
    assert "retry queued" in console.text(publisher)
    world.sync()
    assert "1 live" in console.text(publisher)
    assert "retry queued" not in console.text(publisher)


def test_a_block_is_failing_nowhere_and_its_push_is_recorded_as_one(world, console, mill):
    tamper(world, mill.publish(goods("mill.example/bad")))
    world.sync()
    catalog = console.of(ID)
    console.press(catalog, "Block", reason="counterfeit", note="ticket")
    assert console.text(catalog, "#notice") == "Queued to be hidden."
    world.sync()
    assert (world.on_sale(), console.text(catalog, "#notice")) == (set(), "")
    assert console.texts(catalog, "#state .bad") == []
    assert console.texts("/console", ".tiles a") == [
        "1 new",
        "0 live",
        "0 paused",
        "1 hidden",
        "0 withdrawn",
        "0 retired",
    ]
    assert console.texts("/console/catalogs", "td .code") == ["digest_mismatch"]
    assert console.texts("/console/catalogs", "[data-label=State]") == ["new", "hidden"]
    assert console.texts("/console/catalogs", "[data-label=Reason]") == ["digest_mismatch", "blocked"]
    assert console.text("/console/catalogs?state=failing", ".paging") == "1 catalog"
    assert console.text("/console/publishers", "[data-label=Failing]") == "1"
    assert console.texts(catalog, "#history .badge")[:2] == ["notice", "pushed"]
    assert "skipped" not in console.text(catalog, "#history")
    assert "now hidden why: blocked by the operator" in console.text(catalog, "#history")
    assert "counterfeit Private note: ticket" in console.text("/console/blocks")

    console.press("/console/blocks", "Unblock")
    world.sync()
    assert world.on_sale() == {ID}
    publisher = "/console/publisher?node=mill.example"
    for provider in ("store", ""):
        console.press(publisher, "Block", reason="fraud", provider=provider)
        world.sync()
        assert world.on_sale() == set()
        refused = console.client.post(f"{catalog}/unblock")
        assert (refused.status_code, "That was not done" in refused.text) == (409, True)
        console.press(catalog, "Unblock")
        world.sync()
        assert world.on_sale() == {ID}


def test_a_resync_of_the_last_good_version_is_recorded_as_a_push(world, console, mill):
    tamper(world, mill.publish(goods(ID, price=2)))
    world.sync()
    catalog = console.of(ID)
    assert console.texts(catalog, "#history .badge")[0] == "failed"
    world.discovery.lose_everything()
    console.press(catalog, "Resync")
    assert world.sync() == {ID: "digest_mismatch"}
    world.assert_holds(goods(ID, price=1))
    assert console.texts(catalog, "#history .badge")[:3] == ["notice", "pushed", "act"]
    push, remaining = json.loads(world.run("history", "--catalog", ID, "--json").stdout)[-2:]
    assert (push["outcome"], push["revision"], remaining["outcome"]) == ("pushed", 1, None)
    assert remaining["error"].startswith("digest_mismatch")
    assert console.text("/console/publishers", "[data-label=Behind]").startswith("1, since")


def test_revisions_have_a_difference_and_a_proof(world, console, mill, monkeypatch):
    mill.publish(goods(ID, 3, price="<b>2</b>"))
    world.sync()
    catalog = console.of(ID)
    changes = console.follow(catalog, "#revisions [href*=difference]")
    assert "2 resources changed, 1 resource added, 1 offer added." in console.text(changes)
    assert 'resourceAttributes.price 1 "<b>2</b>"' in console.texts(changes, "tbody tr")

    download = console.client.get(f"{catalog}/proof?revision=1")
    zipfile.ZipFile(io.BytesIO(download.content)).extractall(world.folder / "proof")
    [listed] = json.loads((world.folder / "proof" / "catalogs.json").read_text())
    assert json.loads((world.folder / "proof" / listed["file"]).read_text()) == goods(ID, price=1)
    crawlerd("check", world.folder / "proof")

    assert console.client.get(f"{catalog}/difference?from=1&to=3").status_code == 404
    assert console.client.get(f"{catalog}/proof?revision=x").status_code == 400
    monkeypatch.setattr(revisions, "MAX_REVISION_BYTES", 100)
    for address in (changes, f"{catalog}/proof?revision=1"):
        assert "over the console&#39;s limit" in console.client.get(address).text


def test_takedowns_are_approved_one_by_one_or_as_many_as_were_seen(world, console):
    shop = world.publisher("shop.example")
    for number in range(15):
        shop.publish(goods(f"shop.example/{number}", 1))
    world.sync()
    world.dedi.networks[NETWORK] = {}
    world.sync()
    world.pass_time()
    world.sync()
    waiting = len(world.on_sale())
    assert console.text("/console/approvals", ".paging") == f"{waiting} takedowns"
    console.press("/console/approvals", "Approve", twice=True)
    seen = console.page("/console/approvals").css_first("[name=seen]").attributes["value"]
    [(approved,)] = world.sql("SELECT catalog FROM crawlerd.takedown WHERE state = 'approved'")
    console.press("/console/approvals", "Approve")
    world.sql("UPDATE crawlerd.takedown SET state = 'waiting' WHERE catalog = %(id)s", id=approved)
    console.press("/console/approvals", "Approve all", expect=409, seen=seen)
    console.press("/console/approvals", "Approve all", twice=True)
    world.sync()
    assert world.on_sale() == set()
    assert (
        len(world.sql("SELECT 1 FROM crawlerd.journal WHERE kind = 'act' AND catalog_id <> ''"))
        == waiting + 1
    )


def test_a_block_says_what_it_hides_or_names_the_nearest_id(world, console, mill):
    here = "/console/publisher?node=mill.example"
    console.press(here, "Block", provider="stor", reason="x")
    assert "hides nothing yet: no provider stor is known; the nearest is store" in console.text(
        here, "#notice"
    )
    console.press(here, "Unblock", twice=True)
    console.press(here, "Block", provider="+store+", reason="x")
    assert (console.text(here, "#notice"), ID in console.text("/console/blocks")) == ("", True)


def test_a_blocked_sellers_dead_index_is_no_failure(world, console, mill):
    del world.host.files[mill.index_path]
    assert world.sync() == {mill.index_url: "http_error"}
    console.press("/console/publisher?node=mill.example", "Block", reason="x")
    assert world.sync() == {}


def test_retry_shows_its_outcome_and_pushes_a_lost_catalog(world, console, mill):
    world.discovery.lose(ID)
    world.keys |= {"discoveryReadUrl": world.discovery.serve_search(world.database.dsn.main).read_url}
    world.run("audit", "--all", expect=1, CRAWLERD_AUDIT_AFTER_SECONDS=0)
    console.press(console.of(ID), "Retry")
    assert console.text(console.of(ID), "#notice") == "Queued for another try."
    world.sync()
    assert world.on_sale() == {ID}
    assert console.text(console.of(ID), "#notice").startswith("It was tried again")


def test_a_read_only_database_is_named(world, console):
    [(name,)] = world.sql("SELECT current_database()::text")
    world.sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    with Database(world.database.dsn) as world.database:
        assert "The database is read-only" in Console(world).text("/console")


def test_audits_are_shown_with_what_they_found(world, console, mill):
    assert "No audit is set up" in console.text("/console/audits")
    mill.publish(goods("mill.example/lost"))
    search = world.discovery.serve_search(world.database.dsn.main)
    world.keys |= {"discoveryReadUrl": search.read_url, "auditAfterSeconds": 0}
    world.sync()
    world.discovery.lose("mill.example/lost")
    world.run("audit", "--all", expect=1)
    assert console.texts("/console/audits", "td .badge") == ["lost", "equal"]
    assert console.texts("/console/audits?result=equal", "[data-label=Catalog]") == [ID]
    assert "ago: 1 of 2 catalogs found equal" in console.text("/console/audits")
    assert console.texts("/console/catalogs?state=failing", "td .code") == ["discovery_differs"]
    assert "discovery_differs" in console.text(console.of("mill.example/lost"), "#state .bad")


def test_late_polls_are_not_called_in_sync(world, console, mill):
    db = world.database
    leadership.report(db, leadership.Member("leader", 1, None), ["catalog"])
    queue.enqueue(db, POLL, [queue.Job("index", "mill.example")], queue.Priority.FRESH)
    assert console.text("/console", "h1") == "Everything is in sync"
    world.sql("UPDATE crawlerd.job SET due_at = now() - interval '10m', enqueued_at = now() - interval '10m'")
    assert console.text("/console", "h1").startswith("Polls are 10 min late")


def test_ids_are_shown_exactly(world, console):
    world.publisher("mill.example").publish(goods("mill.example/a://b@c  d\u200b "))
    world.sync()
    shown = console.page("/console/catalogs").css_first("td a")
    assert shown.text() == r"mill.example/a://b@c  d\u200b\x20"
    assert [mark.text() for mark in shown.css("mark")] == [r"\u200b", r"\x20"]


def test_an_action_that_sign_in_interrupted_is_reported_as_not_done(world, mill):
    console = Console(world, api_key="secret")
    catalog, proxy = console.of(ID), {"X-Forwarded-Prefix": "/ops"}
    reply = console.client.post(
        f"{catalog}/resync", headers={"Referer": f"http://localhost/ops{catalog}", **proxy}
    )
    for key in ("wrong", "secret"):
        assert (reply.status_code, "was not done" in reply.text) == (401, True)
        hidden = LexborHTMLParser(reply.text).css("[type=hidden]")
        body = "&".join(f"{each.attributes['name']}={each.attributes['value']}" for each in hidden)
        reply = console.client.post("/console/sign-in", body=f"{body}&key={key}", headers=proxy)
    assert reply.headers["Location"] == f"/ops{catalog}?interrupted=1"
    session = {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}
    assert "was not done" in console.client.get(f"{catalog}?interrupted=1", headers=session).text
    assert "was not done" not in console.client.get(catalog, headers=session).text
    assert world.sql("SELECT id FROM crawlerd.journal WHERE kind = 'act'") == []


def test_the_root_leads_only_a_browser_to_the_console(world):
    client = Console(world, api_key="secret").client
    assert client.get("/", headers={"X-Forwarded-Prefix": "/ops"}).headers["Location"] == "/ops/console"
    assert client.get("/", headers={"Accept": "*/*"}).status_code == 401
