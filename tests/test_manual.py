"""The manual stays in step with the code, and its examples run."""

import re
import shlex

import click
import pytest

import crawlerd.site
from crawlerd.catalog.rules.faults import CODES
from crawlerd.cli import main
from crawlerd.config.settings import KEYS, Settings
from crawlerd.net.guard import Guard
from tests.support import ROOT, Daemon, page
from tests.support import crawlerd as run

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(None)}


def read(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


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
        assert not anchor or anchor in [each.lower().replace(" ", "-") for each in headings], anchor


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

    assert complete("crawlerd res") == ["plain,resync", "plain,reset"]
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
