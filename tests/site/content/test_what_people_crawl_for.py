"""Articles, documents, rows and lists."""

import csv
import io
import json
import pickle

import office_oxide
import pypdfium2
import pytest

from crawlerd.site import ConfigError, Document, crawl, extract_content
from crawlerd.site.local.whole_site import Keywords
from crawlerd.site.options.table import BY_NAME
from tests.support import Daemon, crawlerd, page, pages_requested

LOCAL = ("--allow-private-hosts", "--delay", "0")
PDF = (
    b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
    b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 200]/Contents 4 0 R"
    b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj\n"
    b"4 0 obj<</Length 42>>stream\nBT /F 12 Tf 20 100 Td (Rye is dense) Tj ET\nendstream endobj\n"
    b"trailer<</Root 1 0 R>>\n%%EOF\n"
)


def content(markup, form="markdown"):
    return extract_content(
        Document(url="https://a.example/", raw=markup.encode(), charset="utf-8", content_type="text/html"),
        form,
    ).strip()


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("10<sup>6</sup> spores on the 1<sup>st</sup>", "10^6 spores on the 1st"),
        (
            "<math><mi>x</mi><annotation encoding=application/x-tex>x</annotation></math><b class=katex-html>x</b>",
            "$x$",
        ),
        ("<main><a>Cart</a></main><main>The article</main>", "The article"),
        ("<main><nav>Menu</nav><h1>Rye<a class=headerlink href=#a>¶</a></h1></main>", "# Rye"),
        (
            "<div class='language-python highlight'><pre><code>x = 1</code></pre></div>",
            "```python\nx = 1\n```",
        ),
    ],
)
def test_conversion_keeps_the_meaning(markup, expected):
    assert content(markup) == expected
    assert "106" not in content(markup, "text")


def test_an_article_loses_its_surroundings_and_keeps_its_structure():
    paragraphs = [
        f"<p>{f'Sentence {n} says that rye makes a dense and dark loaf. ' * 6}</p>" for n in range(4)
    ]
    body = f"{paragraphs[0]}<h2>Baking</h2><pre>bake()</pre><div class=share><a href=/s>Share this</a></div>"
    text = content(
        "<meta property=og:type content=article><div class=sidebar><a href=/x>Ten more stories for you</a></div>"
        f"<article>{body}{''.join(paragraphs[1:])}</article>"
    )
    assert all(each in text for each in ("Sentence 0", "Sentence 3", "## Baking", "```\nbake()"))
    assert "Share" not in text and "stories" not in text


def scanned_pdf():
    document, saved = pypdfium2.PdfDocument.new(), io.BytesIO()
    sheet, image = document.new_page(100, 100), pypdfium2.PdfImage.new(document)
    image.set_bitmap(pypdfium2.PdfBitmap.new_native(8, 8, pypdfium2.raw.FPDFBitmap_BGR))
    sheet.insert_obj(image), sheet.gen_content(), document.save(saved)
    return saved.getvalue()


def test_documents_become_content_or_say_why_not(host, tmp_path):
    office_oxide.create_from_markdown("# Oats\n\nOats are soft.", "docx", str(tmp_path / "a.docx"))
    files = {"/a.pdf": PDF, "/a.docx": (tmp_path / "a.docx").read_bytes(), "/scan": scanned_pdf()}
    files |= {"/cut": PDF[:60], "/large": PDF + bytes(200_000), "/binary": bytes(9)}
    page(host, "/", *(host.put(path, raw, "application/octet-stream") for path, raw in files.items()))
    done = crawlerd("crawl", host.url, *LOCAL, "--content", "markdown", "--max-body", "100kB", "-o", "-")
    lines = {line["url"].removeprefix(host.url): line for line in map(json.loads, done.stdout.splitlines())}
    assert "Rye is dense" in lines["/a.pdf"]["content"] and "# Oats" in lines["/a.docx"]["content"]
    for path, word in (("/scan", "scanned"), ("/cut", "cut short"), ("/large", "--max-body")):
        assert word in lines[path]["content_error"]
    assert "/binary" not in lines


@pytest.fixture
def shop(host):
    data = {"@type": "Product", "offers": [{"price": 2.5}]}
    page(host, "/rye", text=f"<script type=application/ld+json>{json.dumps(data)}</script>")
    items = "<article><h3>Rye,\n dark</h3><b class=price>-2.50</b><a href=rye></a></article>"
    items += "<article><h3>=1+1</h3></article>"
    return page(host, "/", text=items)


def test_a_shop_as_a_table_and_again_from_the_store(shop, dsn, tmp_path):
    columns = [f"--column={each}" for each in ("name=h3", "price=.price", "link=a@href", "none=video")]
    table = ("--rows", "article", *columns, "-o", tmp_path / "a.csv")
    result = json.loads(
        crawlerd("crawl", shop, *LOCAL, "--durable", "--json", *table, DATABASE_URL=dsn).stdout
    )
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines())) == [
        ["url", "name", "price", "link", "none"],
        [shop, "Rye, dark", "-2.50", f"{shop}rye", ""],
        [shop, "'=1+1", "", "", ""],
    ]
    assert result["notes"] == {"the column none matched nowhere": 1}
    again = crawlerd(
        "export",
        "--run",
        result["run_id"],
        "--rows",
        "html",
        "--column",
        "p=Product.offers.price",
        "-o",
        "-",
        DATABASE_URL=dsn,
    )
    assert [json.loads(line)["p"] for line in again.stdout.splitlines()] == ["", "2.5"]


def test_the_library_takes_a_list_of_seeds_and_gives_rows(shop):
    run = crawl([shop], allow_private_hosts=True, delay=0, columns=["price=Product.offers.price"])
    assert [each.rows for each in run] == [[], [{"price": "2.5"}]]
    assert BY_NAME.keys() - Keywords.__annotations__.keys() == {
        "seeds",
        "depth",
        "max_pages",
        "name",
        "keep",
        "allow_removals",
        "every",
        "notify",
    }
    with pytest.raises(ConfigError) as raised:
        crawl(shop, columns=["price"])
    assert pickle.loads(pickle.dumps(raised.value)).problems == raised.value.problems


def test_list_prints_the_sitemaps_urls_and_fetches_no_page(host):
    host.put(
        "/robots.txt",
        f"Sitemap: {host.put('/map', f'{host.url}/a{chr(10)}{host.url}/b{chr(10)}https://other.example/')}",
    )
    assert crawlerd("crawl", host.url, *LOCAL, "--list", "--exclude", "/b").stdout == f"{host.url}/a\n"
    assert pages_requested(host) == ["/sitemap.xml", "/map"]


def test_one_call_turns_a_url_into_markdown(shop, dsn):
    with Daemon(DATABASE_URL=dsn, CRAWLERD_WEB_PRIVATE_HOSTS="127.0.0.1") as daemon:
        for _ in range(2):  # The second call revalidates.
            assert (
                daemon.post("/v1/fetch", {"url": shop, "select": "b"}).json()["content"].strip()
                == "**-2.50**"
            )
