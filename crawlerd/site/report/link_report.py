"""Finds broken links, by joining the URLs that pages refer to with the results of fetching those URLs."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import groupby

import orjson

from crawlerd.site.formats.urls import duplicate_key
from crawlerd.site.report.link_check import BadLink, LinkStatus, fault_of
from crawlerd.site.temporary_tables import TemporaryTables

MAX_REFERRERS = 100
_MAX_KNOWN_TO_WORK = 10_000
_NEVER_ASKED = LinkStatus("unchecked", "the run has not asked for it")

_SCHEMA = """
CREATE TABLE verdict (key TEXT PRIMARY KEY, state, cause, ids, in_words);
CREATE TABLE page (url TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE target (url TEXT, fragment TEXT, count, pages, PRIMARY KEY (url, fragment));
"""
# Of two verdicts on one URL, the one that says more is kept.
_NOTE_VERDICT = """
INSERT INTO verdict VALUES (?, ?, ?, ?, ?)
ON CONFLICT (key) DO UPDATE
SET state = excluded.state, cause = excluded.cause, ids = excluded.ids, in_words = excluded.in_words
WHERE state = 'unchecked' OR excluded.ids IS NOT NULL
"""
_NOTE_TARGET = f"""
INSERT INTO target VALUES (?, ?, 1, ?)
ON CONFLICT (url, fragment) DO UPDATE
SET count = count + 1, pages = CASE WHEN count < {MAX_REFERRERS} THEN pages || char(10) || excluded.pages ELSE pages END
"""


class LinkReport:
    def __init__(self, leaves_unchecked: Callable[[str], bool]) -> None:
        self._leaves_unchecked = leaves_unchecked
        self._tables = TemporaryTables(_SCHEMA)
        self._known_to_work: set[str] = set()
        """Recent targets that need no referrers. Most of a page's targets are in its site's menu."""

    def knows(self, url: str) -> bool:
        return any(self._tables.read("SELECT 1 FROM verdict WHERE key = ?", duplicate_key(url)))

    def note_verdict(self, urls: Iterable[str], verdict: LinkStatus) -> None:
        """`urls` are the requested one and the final one."""
        ids = None if verdict.ids is None else orjson.dumps(list(verdict.ids))
        columns = (verdict.state, verdict.cause, ids, verdict.in_words)
        self._tables.write(_NOTE_VERDICT, [(key, *columns) for key in set(map(duplicate_key, urls))])

    def note_page(self, page: str, targets: Collection[str]) -> None:
        if not targets or not self._tables.write("INSERT OR IGNORE INTO page VALUES (?)", [(page,)]):
            return
        if len(self._known_to_work) > _MAX_KNOWN_TO_WORK:
            self._known_to_work.clear()
        names = {name for target in targets for name in (target.partition("#")[0], target)}
        doubtful = []
        split = sorted(name.partition("#")[::2] for name in names - self._known_to_work)
        for url, of_url in groupby(split, lambda each: each[0]):
            verdict = self._verdict(url)
            for _, fragment in of_url:
                is_settled = verdict.ids is not None or not fragment  # A later verdict may bring the ids.
                if is_settled and fault_of(verdict, fragment) is None:
                    self._known_to_work.add(_joined(url, fragment))
                else:
                    doubtful.append((url, fragment, page))
        self._tables.write(_NOTE_TARGET, doubtful)

    def bad_links(self) -> list[BadLink]:
        """Returns the broken ones first."""
        return sorted(self._bad_links(), key=lambda link: (link.state, link.url))

    def _bad_links(self) -> Iterator[BadLink]:
        rows = self._tables.read("SELECT * FROM target ORDER BY url, fragment")
        for url, of_url in groupby(rows, lambda row: row[0]):
            if self._leaves_unchecked(url):
                continue
            verdict = self._verdict(url)
            for _, fragment, count, pages in of_url:
                if fault := fault_of(verdict, fragment):
                    name, referrers = _joined(url, fragment), sorted(pages.split("\n"))
                    yield BadLink(
                        name, fault.state, fault.cause, referrers, count, fault.in_words or fault.cause
                    )

    def _verdict(self, url: str) -> LinkStatus:
        for _, state, cause, ids, in_words in self._tables.read(
            "SELECT * FROM verdict WHERE key = ?", duplicate_key(url)
        ):
            return LinkStatus(state, cause, ids and frozenset(orjson.loads(ids)), in_words)
        return _NEVER_ASKED


def _joined(url: str, fragment: str) -> str:
    return f"{url}#{fragment}" if fragment else url
