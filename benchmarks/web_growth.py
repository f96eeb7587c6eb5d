"""A crawl's memory and time at ten times the pages, for each kind of output, and the CPU that 200 patterns cost."""

import zipfile

from benchmarks.harness import CRAWLERD, arguments, bench, check, timed
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.server import Reply

LINKS_PER_PAGE = 10


def generated_site(pages):
    """Each page has a menu, sections with ids, and links to ten pages of the next level and to their sections."""
    menu = "".join(f'<a href="/articles/{each}">Section {each}</a>' for each in range(1, 9))
    sections = "".join(
        f'<h2 id="part-{each}">Part {each}</h2><p>{"Some text. " * 40}</p>' for each in range(8)
    )

    def serve(request):
        if not request.path.startswith("/articles/"):
            return Reply(404)
        number = int(request.path.rpartition("/")[2])
        children = range(number * LINKS_PER_PAGE + 1, min(pages, (number + 1) * LINKS_PER_PAGE + 1))
        links = "".join(f'<a href="/articles/{each}#part-3">Article {each}</a>' for each in children)
        markup = f"<title>Article {number}</title><nav>{menu}</nav>{sections}{links}"
        return Reply(200, markup.encode(), {"Content-Type": "text/html; charset=utf-8"})

    return serve


def main():
    given = arguments(__doc__, pages=5000, only="")
    with bench() as (postgres, folder), Host() as host:
        host.keeps_log = False
        lines, archive = folder / "pages.jsonl", folder / "pages.wacz"

        def crawl(pages, *flags):
            host.intercept = generated_site(pages)
            postgres.reset()
            always = ["--delay", 0, "--max-pages", -1, "--allow-private-hosts"]
            timing = timed(
                *CRAWLERD, "crawl", f"{host.url}/articles/0", *always, *flags, DATABASE_URL=postgres.dsn
            )
            if archive in flags:
                written = zipfile.ZipFile(archive).read("indexes/index.cdx").count(b"\n")
            else:
                with lines.open("rb") as file:
                    written = sum(1 for _ in file)
            check(written == pages, f"{written} pages were written, not {pages}")
            return timing

        for name, target, flags in (
            ("Crawl", 1.3, ["-o", lines]),
            ("Durable crawl", 1.3, ["-o", lines, "--durable"]),
            ("Dataset", 1.3, ["-o", lines, "--name", "docs"]),
            ("WACZ", 2, ["-o", archive]),
            ("Link check", 2, ["-o", lines, "--check-links"]),
            ("Durable link check", 2, ["-o", lines, "--check-links", "--durable"]),
        ):
            if given.only in name:
                small, large = crawl(given.pages, *flags), crawl(10 * given.pages, *flags)
                print(
                    f"{name}: largest process {large.peak_mb:.0f} MB against {small.peak_mb:.0f} MB,"
                    f" {large.peak_mb / small.peak_mb:.2f} x; target under {target}."
                    f" Time for each page {large.seconds / small.seconds / 10:.2f} x"
                    f" ({large.seconds:.1f} s against {small.seconds:.1f} s)"
                )
        patterns = [word for each in range(200) for word in ("--exclude", rf"/tag-{each}/.*\.(pdf|zip)$")]
        plain, filtered = crawl(given.pages, "-o", lines), crawl(given.pages, "-o", lines, *patterns)
        print(f"200 patterns: {filtered.cpu_seconds / plain.cpu_seconds:.2f} x the CPU of none")


if __name__ == "__main__":
    main()
