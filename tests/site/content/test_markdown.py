"""Main content, chosen fields and folders of Markdown."""

import json
import random
from dataclasses import replace

import pytest
import yaml
from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

from crawlerd.site import ConfigError, Document, Writer, extract_content
from crawlerd.site.content import converter
from crawlerd.site.content.main_content import ContentProblem
from crawlerd.site.model.via import Source, Via
from crawlerd.site.options.shape import FIELDS
from crawlerd.site.output.file_names import file_path
from crawlerd.site.output.folder import IN_THE_WAY
from tests.support import crawlerd, page

LOCAL = ("--allow-private-hosts", "--delay", "0")


def html(markup, path="/docs/a", **more):
    url = f"https://a.example{path}"
    return Document(url=url, raw=markup.encode(), charset="utf-8", content_type="text/html", **more)


def written(path, *documents, **shape):
    with Writer(path, **shape) as writer:
        for document in documents:
            writer.write(document)
    return writer


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def files_in(folder):
    return sorted(each.name for each in folder.rglob("*") if each.is_file())


@pytest.mark.parametrize(
    ("markup", "choice", "expected"),
    [
        ("<p>out<main><h2>Rye</h2></main>", {}, "## Rye"),
        (
            "<header>a</header><nav>b</nav><article><header>Rye</header></article><footer>c</footer>",
            {},
            "Rye",
        ),
        ("<base href=/b/><a href=c#d>e</a><script>f</script>", {}, "[e](https://a.example/b/c#d)"),
        ("<pre>a *\n  <a href=b>c</a></pre>", {}, "```\na *\n  c\n```"),
        ("<h1>a_*</h1><p><a href=b>c</a>", {"form": "text"}, "a_*\n\nc"),
        ("<main>a</main><div>b<div>c</div></div><p>d", {"select": "p, div"}, "b\n\nc\n\nd"),
        ("<p>a<b>b<b>c</b></b></p><aside><p>d</aside>", {"select": "p", "drop": ["b", "aside"]}, "a"),
        ("<p>a", {"drop": ["*"]}, ""),
        (
            "<table><tr><td>a<td><h1>b</h1><table><tr><td>c<td><pre>d</pre>",
            {},
            "a\n\n# b\n\nc\n\n```\nd\n```",
        ),
        ("<frameset></frameset>", {}, ""),
    ],
)
def test_what_counts_as_content(markup, choice, expected):
    assert extract_content(html(markup), **choice).strip() == expected


def test_text_does_not_become_markup():
    text = "<script>a</script> *b* __init__ `c` [d](e) f\\*g* a_b 1.2-3"
    markdown = extract_content(html(f"<p>{text.replace('<', '&lt;')}"))
    assert LexborHTMLParser(MarkdownIt().render(markdown)).text().strip() == text
    assert "a_b 1.2-3" in markdown


def test_a_table_of_links_stays_a_table():
    cell = "<td><ul><li><a href=b>b</a><li><a href=c>c</a></ul>"
    assert "| --- | --- |" in extract_content(html(f"<table><tr>{cell * 2}</table>"))


def test_a_costly_page_or_selector_stops_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(converter, "LIMITS", converter.LIMITS._replace(cpu_seconds=0.3))
    pages = [html("<div>" * 300), html("<p>a" + "<span>" * 3000 + "b"), html("<p>Rye")]
    written(tmp_path / "a", *pages, drop=["nav" + " div:not(:has(div div div div p))" * 8])
    problems = [line.get("content_error") for line in lines_of(tmp_path / "a")]
    assert problems == [ContentProblem.TOO_COSTLY, ContentProblem.CUT, None]

    table = html("<table>" + "<tr><td colspan=1000 rowspan=65534>x" * 20_000)
    assert sum(written(tmp_path / "a", table, pages[-1], content="markdown").notes.values()) == 1
    assert lines_of(tmp_path / "a")[1]["content"] == "Rye\n"


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("a", {"select": "p["}, "not a CSS selector"),
        ("a", {"drop": ["p", ""]}, "not a CSS selector"),
        ("a", {"drop": "nav"}, "expected a list"),
        ("a", {"drop": ["p"] * 51}, "at most 50"),
        ("a", {"select": "p" * 501}, "at most 500"),
        ("a", {"fields": ["titel"]}, "try title"),
        ("a.warc", {"select": "p"}, "archive"),
        ("a/", {"fields": ["url"]}, "holds Markdown"),
    ],
)
def test_a_bad_choice_is_refused_before_anything_is_written(tmp_path, name, shape, message):
    with pytest.raises(ConfigError, match=message):
        Writer(f"{tmp_path}/{name}", **shape)
    assert not list(tmp_path.iterdir())


def test_fields_come_in_order_and_requisites_have_no_content(tmp_path):
    frame = html("<p>a", source_hint=Via(Source.REQUISITE, 0, "https://a.example/").hint)
    binary = Document(url="https://a.example/b", raw=b"\xff")
    written(tmp_path / "a", frame, binary, fields=["content", "title", "body"])
    assert [list(line.items()) for line in lines_of(tmp_path / "a")] == [
        [("content", None), ("title", None), ("body", "<p>a")],
        [
            ("content", ""),
            ("title", None),
            ("body", "/w=="),
            ("body_encoding", "base64"),
            ("content_error", "no content, since it is neither text nor a document"),
        ],
    ]
    assert set(binary.to_json()) <= FIELDS
    written(f"{tmp_path}/out/", frame, binary)
    assert files_in(tmp_path / "out") == []


def test_only_an_unknown_suffix_is_refused(tmp_path):
    for name in ("a", "a.jsonl.gz", "a.WARC", "a.d/"):
        Writer(f"{tmp_path}/{name}")
    with pytest.raises(ConfigError, match=r"\.xlsx.*\.warc\.gz"):
        Writer(f"{tmp_path}/a.xlsx")


def test_file_names_are_safe_and_never_clash():
    assert [file_path(f"https://a.example{path}")[1:] for path in ("/", "/a", "/a/", "/A?b=1")] == [
        ["index.md"],
        ["a.md"],
        ["a", "index.md"],
        [f"a-b-1~{file_path('https://b.example/A?b=1')[1][6:18]}.md"],
    ]
    pieces = ["a", "A", "/", "/", "..", ".md", "index", "?", "%2F", "%00", "\\", "con", "%C3%A9", "x" * 300]
    rng = random.Random(1)
    sites = ["https://a.example/", "http://a.example/", "https://a.example:80/", "https://[::1]/"]
    urls = {rng.choice(sites) + "".join(rng.choices(pieces, k=rng.randrange(7))) for _ in range(5000)}
    paths = [file_path(url) for url in urls]
    files = {"/".join(path).casefold() for path in paths}
    folders = {"/".join(path[:end]).casefold() for path in paths for end in range(len(path))}
    assert (len(files), files & folders) == (len(urls), set())
    for name in {name for path in paths for name in path}:
        assert 0 < len(name.encode()) < 128 and name[0] != "." and not set(name) & set("/\\\0:?")


def test_front_matter_holds_any_title(tmp_path):
    title = 'a: "b" \\ \n---\n\x7f\x85\u2028\ufffe é 🍞 #'
    written(f"{tmp_path}/", html("<h1>Rye", title=title))
    _, about, text = (tmp_path / "a.example/docs/a.md").read_text().split("---\n")
    assert (yaml.safe_load(about), text) == ({"url": "https://a.example/docs/a", "title": title}, "\n# Rye\n")


def test_symbolic_links_in_the_folder_are_not_followed(tmp_path):
    site, outside = tmp_path / "out/a.example", tmp_path / "outside"
    site.mkdir(parents=True)
    outside.mkdir()
    (outside / "a.md").write_text("mine")
    (site / "docs").symlink_to(outside)
    (site / "b.md").symlink_to(outside / "a.md")
    writer = written(f"{tmp_path}/out/", html("a"), replace(html(""), change="removed"), html("Rye", "/b"))
    assert (writer.notes, (outside / "a.md").read_text()) == ({IN_THE_WAY: 2}, "mine")
    assert (site / "b.md").read_text().endswith("Rye\n")


def test_a_change_in_dropped_elements_does_not_count(crawl, host):
    def change_after(text):
        page(host, "/", text=text)
        return crawl("/", select="article", drop=["time"]).documents["/"].change

    change_after("<article>Rye<time>1</time></article>a")
    assert change_after("<article>Rye<time>2</time></article>b") == "unchanged"
    assert change_after("<article>Oats<time>2</time></article>b") == "changed"


def test_the_summary_counts_pages_that_select_missed(host, tmp_path):
    seed = page(host, "/", page(host, "/a"), text="<h1>Rye</h1>")
    done = crawlerd(
        "crawl", seed, *LOCAL, "-o", tmp_path / "a.jsonl", "--select", "h1", "--fields", "url,content"
    )
    assert "select matched nothing: 1" in done.stdout
    assert lines_of(tmp_path / "a.jsonl")[0] == {"url": seed, "content": "# Rye\n"}


def test_a_folder_follows_a_dataset(host, database, tmp_path):
    env = {"DATABASE_URL": database.dsn.main}
    seed = page(host, "/", page(host, "/a", text="<p>Rye<aside>Buy</aside>"))
    nightly = ("crawl", seed, *LOCAL, "--name", "docs", "--drop", "aside", "--json", "-o", f"{tmp_path}/a/")
    run_id = json.loads(crawlerd(*nightly, **env).stdout)["run_id"]
    crawlerd("crawl", "--resume", run_id, "-o", f"{tmp_path}/b/", **env)
    crawlerd("export", "--run", run_id, "-o", f"{tmp_path}/c/", "--select", "body", **env)
    assert [each.read_text().endswith("\nRye\n") for each in tmp_path.glob("[abc]/*/a.md")] == [True] * 3
    del host.files["/a"]
    crawlerd(*nightly, **env)
    assert files_in(tmp_path / "a") == ["index.md"]
