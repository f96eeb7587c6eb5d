"""Reads a run for an export, which must be whole or fail."""

from collections.abc import Iterator, Sequence

from crawlerd.db.sql import Queryable
from crawlerd.errors import CrawlerdError
from crawlerd.site.content.changes import REAL_CHANGES, is_same_content
from crawlerd.site.content.converter import Converter
from crawlerd.site.content.main_content import ContentRule
from crawlerd.site.durable import runs
from crawlerd.site.model.document import Document
from crawlerd.site.output.writer import lacks_body
from crawlerd.site.postgres import results
from crawlerd.site.postgres.datasets import Move
from crawlerd.site.postgres.results import Pager, ResultFilter


class BodiesGone(CrawlerdError):
    def __init__(self, count: int) -> None:
        pages = "1 page" if count == 1 else f"{count} pages"
        super().__init__(f"the bodies of {pages} of this run are no longer stored (see webRetention)")


def documents(
    db: Queryable,
    run_id: str,
    changes: Sequence[str] = (),
    content: ContentRule | None = None,
    *,
    partial: bool = False,
) -> Iterator[Document]:
    """Raises BodiesGone at once if any are missing. The iterator raises if they or the run go meanwhile.

    With `content`, a page whose main content is the same as before is unchanged. `partial` accepts missing bodies.
    """
    to_read = [*changes, "changed"] if content and "unchanged" in changes else changes
    if not partial and (lost := results.without_bodies(db, run_id, to_read)):
        raise BodiesGone(lost)

    def checked() -> Iterator[Document]:
        for _, document in Pager(db, ResultFilter.documents(run_id, to_read), bodies=True):
            if lacks_body(document) and not partial:
                raise BodiesGone(max(1, results.without_bodies(db, run_id, to_read)))
            if content:
                judge_by_content(db, document, content)
            if not changes or document.change in changes:
                yield document
        if runs.read(db, run_id) is None:
            raise CrawlerdError("the run was deleted while it was being exported")

    return checked()


def changes_of(db: Queryable, moves: Sequence[Move]) -> Iterator[Document]:
    """Yields the pages that these moves of a dataset added, changed or removed, in the order of the moves."""
    for move in moves:
        wanted = ResultFilter.documents(move.run_id, REAL_CHANGES)
        for result, document in Pager(db, wanted, bodies=True, after=move.after_place):
            if result.place > move.last_place:
                break
            if lacks_body(document):
                raise BodiesGone(1)
            yield document
        if runs.read(db, move.run_id) is None:
            raise CrawlerdError("a run was deleted while it was being exported")


def judge_by_content(db: Queryable, document: Document, content: ContentRule) -> None:
    """Marks a changed page as unchanged if its main content is the same. That needs the earlier run to be kept."""
    before = results.compared_document(db, document) if document.change == "changed" else None
    if before and is_same_content(before, document, Converter(content).read):
        document.change = "unchanged"
