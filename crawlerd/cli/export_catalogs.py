"""The part of `crawlerd export` that writes catalogs."""

from datetime import datetime
from pathlib import Path

from crawlerd.catalog import selection
from crawlerd.catalog.archive import reads
from crawlerd.catalog.archive.export import CatalogExport, Incomplete
from crawlerd.catalog.archive.point_in_time import Absent, Held, answer
from crawlerd.catalog.archive.reads import ArchivedCatalog
from crawlerd.catalog.selection import Selection
from crawlerd.cli import common
from crawlerd.db.database import Database
from crawlerd.errors import CrawlerdError
from crawlerd.text import format_time, printable


def export_catalogs(
    database: Database, chosen: Selection, output: str, at: datetime | None, *, proof: bool
) -> None:
    selection.require(database, chosen)
    files = CatalogExport(database, Path(output), with_proofs=proof)
    try:
        _write_all(database, chosen, at, files)
    except OSError as error:
        raise CrawlerdError(f"cannot write {error.filename or output}: {error.strerror}") from None


def _write_all(database: Database, chosen: Selection, at: datetime | None, files: CatalogExport) -> None:
    """Writes every catalog that can be written, and then raises if any could not."""
    problems = []
    for catalog in reads.catalogs(database, chosen):
        try:
            if at:
                _add_as_it_was(database, catalog, at, files, is_required=bool(chosen.catalogs))
            elif catalog.revision is not None:
                files.add(catalog, catalog.revision, {})
        except Incomplete as problem:
            problems.append(printable(str(problem)))
    if files.listed or not problems:
        _finish(files)
    if problems:
        raise CrawlerdError("\n".join(problems))


def _add_as_it_was(
    database: Database, catalog: ArchivedCatalog, at: datetime, files: CatalogExport, *, is_required: bool
) -> None:
    moment = reads.moment(database, catalog, at)
    found = answer(moment, is_valid=files.was_valid(catalog, moment.revision, at))
    asked = format_time(at, fraction=True)
    sentence = f"At {asked}, {catalog.catalog_id} {found.statement}"
    if isinstance(found, Held):
        common.say(sentence)
        since = format_time(found.since, fraction=True)
        files.add(
            catalog,
            found.revision,
            {"state": found.state, "at": asked, "acknowledgedAt": since, "onSale": found.is_on_sale},
        )
    elif isinstance(found, Absent) and not is_required:
        common.say(sentence)
    else:
        raise Incomplete(sentence)


def _finish(files: CatalogExport) -> None:
    listing = files.finish()
    common.say(f"Wrote {common.counted(len(files.listed), 'catalog')}; {listing} lists them.")
    if left := files.leftovers():
        count = common.counted(len(left), "unlisted file")
        common.say(f"The folder also has {count} of an earlier export, such as {left[0]}.", err=True)
