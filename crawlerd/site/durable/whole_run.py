"""Reads a run for an export, which must be whole or fail."""

from collections.abc import Iterator, Sequence

from crawlerd.db.sql import Queryable
from crawlerd.errors import CrawlerdError
from crawlerd.site.durable import runs
from crawlerd.site.export import lacks_body
from crawlerd.site.rules.document import Document


class BodiesGone(CrawlerdError):
    def __init__(self, count: int) -> None:
        pages = "1 page" if count == 1 else f"{count} pages"
        super().__init__(f"the bodies of {pages} of this run are no longer stored (see webRetention)")


def documents(db: Queryable, run_id: str, changes: Sequence[str] = ()) -> Iterator[Document]:
    """Raises BodiesGone at once if any are missing. The iterator raises if they or the run go meanwhile."""
    if lost := runs.without_bodies(db, run_id):
        raise BodiesGone(lost)
    return _checked(db, run_id, changes)


def _checked(db: Queryable, run_id: str, changes: Sequence[str]) -> Iterator[Document]:
    for document in runs.all_documents(db, run_id, changes):
        if lacks_body(document):
            raise BodiesGone(max(1, runs.without_bodies(db, run_id)))
        yield document
    if runs.read(db, run_id) is None:
        raise CrawlerdError("the run was deleted while it was being exported")
