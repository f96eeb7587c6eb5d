"""No page costs more than its size warrants. Hostile pages are read in a child process, under a memory limit."""

import random
import resource
import subprocess
import sys

import pytest

from crawlerd.site.helper_process import HelperPool
from crawlerd.site.model.records import Reading
from crawlerd.site.parse import html, tree
from crawlerd.site.parse.cost import may_be_costly
from crawlerd.site.parse.html import HtmlLinkExtractor
from tests.support import ROOT

NAMES = """a b i font nobr code span p div li dd table tr td caption select option optgroup selectedcontent svg
math desc foreignObject template object button form body html frameset title style script textarea x-y h1""".split()  # noqa: SIM905


def attributes(count):
    return " ".join(f"a{n}" for n in range(count))


COSTLY_PAGES = {
    "a long attribute, reopened": lambda: f'<p><b title="{"x" * 300_000}">' + "<p>x" * 2900,
    "many elements, reopened": lambda: "<p>" + "".join(f"<b id={n}>" for n in range(1500)) + "<p>x" * 9000,
    "many attributes": lambda: f"<i {attributes(80_000)}>",
    "nested blocks": lambda: "<div>" * 100_000,
}


def piece(rng):
    name = rng.choice(NAMES)
    rest = rng.choice(["", "", " id=@", " a@", " href=@", f" {attributes(200)}", f' title="{"x" * 5000}"'])
    return rng.choice([f"<{name}{rest}>", f"<{name}{rest}>x", f"</{name}>", f"<{name}{rest}>x</{name}>"])


def generated(seed):
    """Runs of a short random pattern, since it is repetition that makes a page costly."""
    rng, runs = random.Random(seed), []
    for _ in range(rng.randint(2, 4)):
        pattern = "".join(piece(rng) for _ in range(rng.randint(1, 3)))
        count = rng.choice([0, 3000, 30_000, 150_000]) // len(pattern) + 1
        runs += [pattern.replace("@", str(n)) for n in range(count)]
    return "".join(runs)


def described(markup, content_type="text/html"):
    everything = Reading(requisites=True, targets=True, ids=True)
    extractor = HtmlLinkExtractor()
    return html.describe("http://a/", markup.encode(), "x", extractor, everything, content_type=content_type)


def read_hostile_pages():
    resource.setrlimit(resource.RLIMIT_DATA, (500 * 2**20, 500 * 2**20))
    for name, costly in COSTLY_PAGES.items():
        page = described(f"<a href=/first></a>{costly()}<a href=/last></a>")
        assert (page.markup_cut, [link.href for link in page.links]) == (True, ["http://a/first"]), name
    for seed in range(40):
        page = described(
            f"<title>t</title>{generated(seed)}", ["text/html", "application/xhtml+xml"][seed % 2]
        )
        assert page.title == "t", seed


def test_listed_and_generated_hostile_pages_are_read_within_500_megabytes():
    program = f"from {__name__} import read_hostile_pages; read_hostile_pages()"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_a_page_that_counts_as_cheap_builds_little_more_than_it_holds():
    cheap = [markup for seed in range(1500) if not may_be_costly(markup := generated(seed).encode())]
    assert len(cheap) > 50
    for markup in cheap:
        assert len(tree.parse(markup, "text/html").tree.html) < 20 * len(markup) + 2_000_000


@pytest.mark.parametrize(
    "opened", ["<B>", "<b/>", "<b><b></b>", "<b><!--</b>-->", '<b a="></b>">', "<b><table></b></table>"]
)
def test_formatting_that_only_looks_closed_may_be_costly(opened):
    assert not may_be_costly(b"<b><i>x</i></b>" + b"<p>x" * 5000)
    assert may_be_costly(opened.encode() + b"<p>x" * 5000)


@pytest.mark.parametrize(
    "middle",
    ["<select>" + "<option>x" * 60_000 + "</select>", "<p class=a>Some <b>words</b> of text.</p>" * 50_000],
    ids=["options", "paragraphs"],
)
def test_a_large_plain_page_is_read_whole(middle):
    page = described(f"{middle}<a href=/last></a>")
    assert (page.markup_cut, len(page.links)) == (False, 1)


def test_the_text_of_nested_anchors_is_read_once():
    page = described("".join(f"<a href={n}>{n}<object>" for n in range(3)))
    assert [link.text for link in page.links] == ["0", "1", "2"]


def test_a_long_base_is_not_repeated_without_limit():
    page = described(f"<base href=/{'x' * 8000}/>" + "".join(f"<a href={n}></a>" for n in range(20_000)))
    assert page.references_capped
    assert sum(map(len, page.targets)) < 40_000_000


@pytest.mark.parametrize("python", ["/absent", "false"])
def test_without_a_helper_process_a_large_page_is_cut(python, monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", python)
    monkeypatch.setattr(tree, "_helpers", HelperPool(1))
    assert tree.parse(b"x" * 200_000, "text/html").is_cut
    assert "no process could be started" in caplog.text
