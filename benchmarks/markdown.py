"""What Markdown keeps of two manuals, found by parsing it back, and what it costs a crawl."""

import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urljoin

import orjson
from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

from benchmarks.harness import arguments, bench, check, report, timed
from benchmarks.versions import compared_with
from crawlerd.sandbox.host import Host
from crawlerd.site import Document, extract_content

READER = MarkdownIt("commonmark").enable("table")


def letters(node):
    return "".join(filter(str.isalnum, node.text()))


def parts(root, url):
    """Counts headings and code blocks by their text, tables by their first cell, and links by their target."""
    links = (urljoin(url, each.attributes["href"] or "") for each in root.css("a[href]"))
    return {
        "headings": Counter((each.tag, letters(each)) for each in root.css("h1, h2, h3, h4, h5, h6")),
        "code blocks": Counter("".join(each.text().split()) for each in root.css("pre")),
        "tables": Counter(letters(each.css_first("th, td") or each) for each in root.css("table")),
        "links": Counter(map(unquote, links)),
    }


def fidelity(name, manual, main, navigation=None):
    files = sorted(Path(manual).rglob("*.html"))
    check(files, f"no manual in {manual}; install Debian's postgresql-doc-15 and python3-doc")
    kept, total = Counter(), Counter()
    for file in files:
        url, raw = f"https://manual.example/{file.relative_to(manual)}", file.read_bytes()
        page = LexborHTMLParser(raw)
        for node in page.css(navigation) if navigation else ():
            node.decompose()
        markdown = extract_content(Document(url=url, raw=raw, charset="utf-8", content_type="text/html"))
        # The base URL is empty, so that a link that was left relative counts as lost.
        after = parts(LexborHTMLParser(READER.render(markdown)).body, "")
        for kind, before in parts(page.css_first(main) or page.body, url).items():
            kept[kind] += (before & after[kind]).total()
            total[kind] += before.total()
    print(f"{name}, {len(files)} pages; target 98 %")
    for kind, count in total.items():
        print(f"  {kind}: {kept[kind]} of {count}, {100 * kept[kind] / count:.1f} %")


def rates(versions, manual, repeat):
    files = sorted(Path(manual).glob("*.html"))
    with bench() as (postgres, folder), Host() as host:
        host.keeps_log = False
        for file in files:
            host.put(f"/{file.name}", file.read_bytes(), "text/html; charset=utf-8")
        output = folder / "pages.jsonl"
        command = ["crawl", f"{host.url}/index.html", "--delay", 0, "--max-pages", -1]
        command += ["--allow-private-hosts", "--output", output]

        def crawl(version, name, *flags):
            postgres.reset()
            version.run(name, *command, *flags, DATABASE_URL=postgres.dsn)
            lines = [orjson.loads(line) for line in output.read_bytes().splitlines()]
            check(len(lines) == len(files), f"{len(lines)} pages were written, not {len(files)}")
            check("--content" not in flags or all(line["content"] for line in lines), "a page has no content")

        for name, flags in (("In memory", []), ("Durable", ["--durable"])):
            for order in versions.rounds(repeat):
                for version in order:
                    crawl(version, name, *flags)
                    crawl(version, f"{name}, Markdown", *flags, "--content", "markdown")
            without, with_markdown = (versions.today.seconds[each] for each in (name, f"{name}, Markdown"))
            report(f"{name}, without Markdown", without, "with", with_markdown, "at least 0.5")

        theirs, ours = [], []
        for _ in range(repeat):
            theirs.append(
                timed(sys.executable, "-m", "benchmarks.crawlberg_crawl", output, command[1]).seconds
            )
            pages = [orjson.loads(line)["result"] for line in output.read_bytes().splitlines()]
            urls = {page["url"] for page in pages if page["markdown"]}
            check(len(urls) >= len(files), f"crawlberg wrote {len(urls)} pages, not {len(files)}")
            ours.append(timed(*versions.today.command, *command, "--content", "markdown").seconds)
        report("crawlberg", theirs, "crawlerd in memory", ours, "above 1")


def main():
    given = arguments(
        __doc__,
        postgresql="/usr/share/doc/postgresql-doc-15/html",
        python="/usr/share/doc/python3.11/html",
        fidelity=1,
        against="",
    )
    if given.fidelity:
        fidelity("The PostgreSQL manual", given.postgresql, "body", ".navheader, .navfooter")
        fidelity("The Python manual", given.python, "[role=main]", "a.headerlink, nav")
    with compared_with(given.against) as versions:
        rates(versions, given.postgresql, given.repeat)


if __name__ == "__main__":
    main()
