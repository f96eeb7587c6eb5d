"""The manual stays in step with the code, and its examples run."""

import json
import re
import shlex
import shutil
from datetime import UTC, datetime

import click
import pytest
import yaml

import crawlerd.site
from crawlerd.catalog.formats.faults import CODES
from crawlerd.catalog.formats.keys import decode_public_key, read_dedi_key
from crawlerd.cli import main
from crawlerd.config.settings import KEYS, Settings
from crawlerd.net.guard import Guard
from crawlerd.sandbox.network import NETWORK
from tests.support import ROOT, Daemon, goods, page
from tests.support import crawlerd as run

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
EXAMPLE = ROOT / "docs" / "example"
SIGNED_FILES = ("index.json", "flour.v1.json", "flour.v2.changes.json")
COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(None)}


def read(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(name, language):
    return re.findall(f"```{language}\n(.*?)```", read(name), re.DOTALL)


def rows(name):
    return {
        found[1]: found[2].split("|")
        for found in re.finditer(r"^\| `(\w+)` \|(.*)", read(name), re.MULTILINE)
    }


def test_every_setting_is_documented_with_its_default():
    documented = rows("configuration")
    assert documented.keys() == {key.name for key in KEYS}
    for key in KEYS:
        default = getattr(Settings, key.attribute)
        shown = documented[key.name][0].strip(" `").replace("VERSION", crawlerd.__version__)
        assert (key.parse(shown) if shown not in ("", "0") else 0) == (default or 0), key.name
        row = "".join(documented[key.name])
        assert all(name in row for name in key.hermes_variables), key.name
        assert ("*Secret.*" in row) == key.secret, key.name


def test_every_fault_code_is_documented_with_its_fix():
    assert {code: cells[1].strip() for code, cells in rows("publishers").items()} == {
        c: a.fix for c, a in CODES.items()
    }


def test_every_metric_is_documented(dsn):
    with Daemon(DATABASE_URL=dsn) as daemon:
        names = re.findall(r"# TYPE crawler_(\w+)", daemon.get("/metrics").data.decode())
    assert len(names) > 20
    assert [name for name in names if f"`{name}`" not in read("http-api")] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        other = path.parent / target if target else path
        assert other.exists(), target
        headings = re.findall("^#+ (.*)", other.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub("['?]", "", each.lower()).replace(" ", "-") for each in headings
        ], anchor


def test_every_command_has_an_example_and_every_example_parses():
    assert all(f"crawlerd {name}" in command.epilog for name, command in COMMANDS.items())
    texts = [path.read_text() for path in PAGES] + [command.epilog for command in COMMANDS.values()]
    examples = [
        found
        for text in texts
        for found in re.findall(r"^ *crawlerd (.*)", text, re.MULTILINE)
        if "--" in found
    ]
    assert len(examples) > 30
    for name, *arguments in (shlex.split(each, comments=True) for each in examples):
        assert isinstance(COMMANDS[name].make_context(name, arguments), click.Context)


def test_shell_completion():
    def complete(words):
        return run(
            _CRAWLERD_COMPLETE="bash_complete", COMP_WORDS=words, COMP_CWORD=words.count(" ")
        ).stdout.split()

    assert complete("crawlerd res") == ["plain,resync", "plain,reset", "plain,restore"]
    assert complete("crawlerd sync --dr") == ["plain,--dry-run"]


def test_the_library_examples_run(host, dsn, monkeypatch, capsys):
    monkeypatch.setattr(Guard, "check", lambda *_: None)
    page(host, "/", "/a", text="<title>Home</title>")
    page(host, "/a")
    for example in re.findall(
        r"```python\n(.*?)```", read("library") + (ROOT / "README.md").read_text(), re.DOTALL
    ):
        exec(
            re.sub(r"(https://)?example\.org", host.url, example).replace(
                "postgres://localhost/crawlerd", dsn
            ),
            {},
        )
    printed = capsys.readouterr().out
    for line in (
        f"{host.url}/ Home",
        "frontier_drained 2 {}",
        f"{host.url}/a unchanged",
        "\n2\n",
        "fetched 200",
    ):
        assert line in printed


def test_the_signed_example_verifies_until_it_is_altered(tmp_path):
    assert blocks("catalog-files", "json")[:3] == [(EXAMPLE / name).read_text() for name in SIGNED_FILES]
    done = run("check", EXAMPLE, "--public-key", EXAMPLE / "key.pub")
    assert "Checked 1 catalog and 2 files: 0 faults, 0 warnings." in done.stdout

    index = shutil.copytree(EXAMPLE, tmp_path / "altered") / "index.json"
    index.write_text(index.read_text().replace('"entryVersion": 2', '"entryVersion": 3'))
    assert "bad_signature" in run("check", index.parent, "--public-key", EXAMPLE / "key.pub", expect=1).stdout


def test_the_signing_example_makes_the_signatures_shown():
    names = {}
    exec(blocks("catalog-files", "python")[0], names)
    index, *files = (json.loads((EXAMPLE / name).read_text()) for name in SIGNED_FILES)
    for document in (*index["catalogs"], *files):
        assert names["signature_value"](document) == document["signature"]["value"]


def test_the_example_registry_record_has_the_example_key():
    reply = {"data": json.loads(blocks("catalog-files", "json")[3])}
    key = read_dedi_key(reply, "mill.example", "key-1", (), datetime.now(UTC))
    assert key.raw == decode_public_key((EXAMPLE / "key.pub").read_text())


def test_the_first_day_ends_with_a_catalog_that_the_audit_finds_equal(world, tmp_path):
    world.publisher("mill.example").publish(goods("mill.example/flour"))
    dsn = world.database.dsn.main
    config = yaml.safe_load(blocks("first-day", "yaml")[0])
    keys = config["catalogCrawler"]["config"]
    own_values = {
        "dbDsn": dsn,
        "discoveryPushUrl": world.discovery.push_url,
        "discoveryReadUrl": world.discovery.serve_search(dsn).read_url,
        "networks": NETWORK,
    }
    assert own_values.keys() <= keys.keys()
    keys |= own_values | {"registryUrl": world.dedi.url, "privateHosts": "127.0.0.1"}
    (tmp_path / "crawlerd.yaml").write_text(yaml.safe_dump(config))

    *commands, last = re.findall("^crawlerd (.*)", read("first-day"), re.MULTILINE)
    assert last == "serve"
    printed = [run(*each.split(), CRAWLERD_CONFIG=tmp_path / "crawlerd.yaml").stdout for each in commands]
    assert printed[-1] == "Audited 1 catalog: 1 equal.\n"
