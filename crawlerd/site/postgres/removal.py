"""Which of a dataset's pages a complete run shows to be gone."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from crawlerd.db.sql import Queryable, Statements
from crawlerd.site.frontier import Item
from crawlerd.site.postgres import datasets
from crawlerd.site.postgres.codec import read_document
from crawlerd.site.postgres.datasets import PageId
from crawlerd.site.store import document_id

SQL = Statements(__file__)
_PAGES_PER_READ = 200


class Unreached(NamedTuple):
    """A page that earlier runs of the same shape reached, and this one did not."""

    id: str
    key: str
    is_inconclusive: bool
    """The run asked for it, and got no answer that settles whether it is there."""


def gone(pages: Collection[Unreached], links_of: Callable[[Sequence[str]], Iterable[str]]) -> set[str]:
    """Returns the ids of the pages that no inconclusive page leads to. `links_of` gives their last known links."""
    by_key = {page.key: page.id for page in pages}
    spared = [page.id for page in pages if page.is_inconclusive]
    left = {page.id for page in pages if not page.is_inconclusive}
    while spared and left:
        batch, spared = spared[:_PAGES_PER_READ], spared[_PAGES_PER_READ:]
        for url in set(links_of(batch)):
            for linked in left & {document_id(url), by_key.get(Item(url).key, "")}:
                left.remove(linked)
                spared.append(linked)
    return left


def remove_unreached(db: Queryable, run_id: str, dataset: str, after_place: int) -> int:
    """Records the pages that are gone as results of the run, takes them from its dataset, and counts them."""

    def links_of(ids: Sequence[str]) -> Iterable[str]:
        for row in filter(None, datasets.read_rows(db, [PageId(dataset, each) for each in ids])):
            document = read_document(row)
            yield from (link.href for link in document.links or ())
            yield from document.requisites or ()
            if document.refresh_url:
                yield document.refresh_url

    ids = sorted(gone(db.records(Unreached, SQL["unreached"], {"id": run_id}), links_of))
    db.rows(SQL["record"], {"id": run_id, "dataset": dataset, "ids": ids, "after": after_place})
    datasets.forget(db, [PageId(dataset, each) for each in ids])
    return len(ids)
