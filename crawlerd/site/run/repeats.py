"""Filters that pass a run's documents only once."""

import re
from collections.abc import Callable

from crawlerd.ids import fingerprint
from crawlerd.site.model.document import Document
from crawlerd.site.temporary_tables import TemporaryTables

_FOLDER_PAGE = re.compile(r"/(index\.html?)?$")


def once_each() -> Callable[[Document], bool]:
    """Returns a filter that passes each document of a run once, though several URLs may redirect to it."""
    return _once_by(lambda document: (str(document.is_requisite), document.id or document.url))


def once_for_each_folder() -> Callable[[Document], bool]:
    """Returns a filter that drops a copy: the same bytes at another of /a, /a/ and /a/index.html."""
    return _once_by(
        lambda document: (_FOLDER_PAGE.sub("", document.url, 1), document.raw_hash or document.url)
    )


def _once_by(name_of: Callable[[Document], tuple[str, str]]) -> Callable[[Document], bool]:
    tables = TemporaryTables("CREATE TABLE seen (name PRIMARY KEY) WITHOUT ROWID")

    def is_new(document: Document) -> bool:
        return tables.write("INSERT OR IGNORE INTO seen VALUES (?)", [(fingerprint(*name_of(document)),)]) > 0

    return is_new
