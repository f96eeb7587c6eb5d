"""From a seller's table to buyers."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest
from click.testing import CliRunner

from crawlerd.catalog.publisher.source import read_source
from crawlerd.catalog.publisher.table import BadTable
from crawlerd.cli import main
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import catalog, resource
from tests.support import crawlerd

NODE, MENU = "mill.example", "mill.example/menu"
CLEAN = "id,name,price,currency,barcode,weight\n007,Rye & oats,1250.5,EUR,8901234567890,2\nb,Bran,3,EUR,,\n"
HEAD = "id,name,price,currency,barcode\n"


def read(tmp_path, content, name="menu.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_source(tmp_path / name, MENU, NODE, "Mill")


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("1250.5", "1.2505E+03")
        .replace("8901234567890", '"8,901,234,567,890"')
        .replace(" &", "\xa0&"),
        CLEAN.replace("1250.5", '"€1,250.50"').replace("890,", "890.0,"),
        "sep=;\nOur menu, 2027\n\n ID ;Name;PRICE;Currency;Barcode;Weight;\n;;;\n"
        "007;Rye & oats;1.250,50;eur;8901234567890;2;\n\nb;Bran;3,00;EUR\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_catalog(tmp_path, saved):
    clean = read(tmp_path, CLEAN)
    assert read(tmp_path, saved) == clean
    assert clean["offers"][0]["offerAttributes"]["price"] == {"currency": "EUR", "value": 1250.5}
    assert (clean["resources"][0]["id"], clean["resources"][0]["descriptor"]["code"]) == (
        "007",
        "8901234567890",
    )


def test_a_workbook_gives_the_same_catalog(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet()
    for row in (
        ["Menu"],
        [],
        CLEAN.split("\n")[0].split(","),
        ["007", "Rye & oats", 1250.5, "EUR", 8901234567890, 2],
    ):
        sheet.append(row)
    sheet.append(["b", "Bran", 3, "EUR"])
    workbook.save(tmp_path / "menu.XLSX")
    assert read_source(tmp_path / "menu.XLSX", MENU, NODE, "Mill") == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (HEAD + 'a,A,"1,250",EUR', "row 2, column price: 1,250 may mean 1.25 or 1250"),
        (HEAD + "a,A,-1,EUR\nb,,1,EUR", "row 2, column price.*\nrow 3, column name"),
        (HEAD + "a,A,1,EUR,8.90123E+12", "row 2, column barcode: .* rounded"),
        (HEAD + "a,A,1,EUR\na,B,1,EUR", "row 3, column id: row 2"),
        (HEAD + "a,A,2,50,EUR", "row 2, column currency"),
        (HEAD + 'a,"A,1,EUR\nb,B,1,EUR', "row 2: a quote"),
        ("id;name;cost;currency\n", "no column price"),
        ("", "needs a header"),
    ],
)
def test_what_is_unclear_is_named_with_its_row_and_column(tmp_path, saved, message):
    with pytest.raises(BadTable, match=message):
        read(tmp_path, saved)


class Seller:
    def __init__(self, world):
        self.world, self.public = world, world.folder / "public"
        self.first = ("--node", NODE, "--base-url", f"{world.host.url}/public", *self.new_key("key-1"))
        world.dedi.enlist(NETWORK, NODE, f"{world.host.url}/public/index.json")

    def new_key(self, key_id):
        self.key = self.world.folder / key_id
        record = json.loads(CliRunner().invoke(main, ["keygen", "-o", str(self.key)]).stdout)
        self.public_key = record["details"]["signing_public_key"]
        self.world.dedi.add_key(NODE, key_id, self.public_key)
        return "--key-id", key_id

    def publish(self, *arguments, expect=0):
        flags = ["publish", *arguments, "--key-file", self.key, "-o", self.public]
        done = CliRunner().invoke(main, list(map(str, flags)), catch_exceptions=False)
        assert done.exit_code == expect, done.output
        for path in self.public.rglob("*.json*"):
            self.world.host.put(f"/{path.relative_to(self.world.folder)}", path.read_bytes())
        return done.output

    def source(self, content, name="menu.json"):
        (self.world.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return self.world.folder / name


@pytest.fixture
def seller(world, monkeypatch):
    monkeypatch.setattr(
        "crawlerd.logs.configure", lambda *_: None
    )  # The runner closes the stream that it lends.
    return Seller(world)


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_sources_leaves_discovery_equal_to_the_last(world, seller, seed):
    chance, prices, written = random.Random(seed), dict.fromkeys(range(30), 1), ""
    for step in range(12):
        for number in chance.sample(range(40), chance.choice([0, 1, 1, 30])):
            prices[number] = chance.choice([None, 1, 2.5, True])
        content = catalog(MENU, [resource(f"r{n}", "<Rye & é>", price=p) for n, p in prices.items() if p])
        content |= chance.choice([{}, {}, {}, {"validity": {"startDate": "2020-01-01T00:00:00Z"}}])
        written += seller.publish(seller.source(content), "--allow-removals", *(() if step else seller.first))
        if chance.random() < 0.6 or step == 11:
            assert world.sync() == {}
            world.assert_holds(content)
    assert ".changes." in written


def test_a_catalogs_life(world, seller):
    menu = seller.source(CLEAN, "menu.csv")
    seller.publish(menu, "--catalog", MENU, *seller.first, "--dry-run")
    assert not seller.public.exists()
    seller.publish(menu, "--catalog", MENU, *seller.first)
    assert "Nothing has changed" in seller.publish(menu)
    assert "--allow-removals" in seller.publish(seller.source(HEAD, "menu.csv"), expect=1)
    assert seller.key.stat().st_mode & 0o777 == 0o600
    assert not any(
        seller.key.read_bytes().strip() in path.read_bytes() for path in seller.public.rglob("*.json")
    )
    for flag, on_sale in (("--pause", False), ("--resume", True)):
        seller.publish(flag)
        assert (world.sync(), MENU in world.discovery.storage.search()) == ({}, on_sale)

    seller.new_key("chosen-by-dedi")
    world.dedi.networks[NETWORK][NODE] |= world.dedi.keys[NODE, "chosen-by-dedi"]
    seller.publish("--network", NETWORK, "--config", world.config())
    del world.dedi.keys[NODE, "key-1"]
    assert "signed with chosen-by-dedi" in crawlerd("check", seller.public, "--config", world.config()).stdout
    assert (world.sync(), set(world.discovery.storage.search()[MENU])) == ({}, {"007", "b"})

    seller.publish("--retire", "--catalog", MENU)
    world.sync()
    world.assert_gone(MENU)
    assert "final" in seller.publish(seller.source(CLEAN, "menu.csv"), expect=1)


def test_runs_at_once_lose_nothing_and_a_trigger_tells_the_crawler(world, seller):
    def publish(number, *flags):
        source = seller.source(catalog(f"{NODE}/{number}", [resource("r")]), f"{number}.json")
        return crawlerd(
            "publish", source, *seller.first, "--key-file", seller.key, "-o", seller.public, *flags
        )

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(publish, range(4)))
    assert "4 catalogs" in crawlerd("check", seller.public, "--public-key", seller.public_key).stdout
    seller.publish()
    world.sync()
    assert "has been told" in publish(5, "--trigger", world.daemon().url).stdout


def test_check_and_publish_name_every_mistake_of_an_unsigned_catalog(seller):
    content = catalog(MENU, [resource("a"), resource("b"), resource("b")]) | {"colour": "red"}
    content["resources"][0]["descriptor"]["code"] = 890
    source = seller.source(content)
    for output in (
        crawlerd("check", source, expect=1).stdout,
        seller.publish(source, *seller.first, expect=1),
    ):
        assert all(
            each in output for each in ("repeated_id", "colour", "resources[].descriptor.code", "a: 890")
        )
    older = crawlerd("check", seller.source({"beckn:id": "a", "beckn:items": []}), expect=1).stdout
    assert "older form" in older and "1 fault" in older
