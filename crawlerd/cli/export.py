"""`crawlerd export`."""

from datetime import UTC, datetime
from pathlib import Path

import click

from crawlerd.catalog.export import Export, Incomplete
from crawlerd.catalog.rules.archive import Absent, Held, answer
from crawlerd.catalog.store import archive, selection
from crawlerd.catalog.store.archive import Catalog
from crawlerd.catalog.store.selection import Selection
from crawlerd.cli import common, selecting
from crawlerd.db.database import Database
from crawlerd.errors import CrawlerdError
from crawlerd.site.durable import runs
from crawlerd.site.export import writer
from crawlerd.text import format_time, parse_time, printable

_DOCUMENTS_PER_READ = 200


def _given_time(value: str) -> datetime:
    moment = parse_time(value)
    if moment is None or not 1970 <= moment.year < 9999:
        raise click.BadParameter("expected a time such as 2026-03-01T14:30:00+05:30, or 2026-03-01")
    return moment.astimezone(UTC)


@click.command(
    epilog=common.example(
        "crawlerd export --config crawlerd.yaml --output catalogs/",
        "crawlerd export --catalog mill.example/flour --at 2026-03-01T09:00:00Z --proof --output dispute/",
        "crawlerd export --run RUN_ID --output pages.warc.gz",
    )
)
@common.config_option
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    required=True,
    help="A folder for catalogs. For a run, a JSON Lines or .warc.gz file, or - for stdout.",
)
@selecting.options()
@click.option(
    "--at",
    metavar="TIME",
    type=_given_time,
    help="As Discovery had acknowledged them at this RFC 3339 time. Without an offset it is UTC.",
)
@click.option("--proof", is_flag=True, help="Add the signed files and key records, for `crawlerd check`.")
@click.option("--run", metavar="RUN_ID", type=common.given_text, help="A web run's documents instead.")
def export(
    config: str | None,
    output: str,
    chosen: Selection | None,
    at: datetime | None,
    proof: bool,
    run: str | None,
) -> None:
    """Write the verified catalogs, as they are or as they were, or a stored web run, as files."""
    if run and (chosen is not None or at or proof):
        raise click.UsageError(
            "--run goes with none of --all, --catalog, --node, --provider, --at and --proof"
        )
    with common.open_database(common.load_settings(config)) as database:
        if run:
            _export_run(database, run, output)
            return
        chosen = chosen or Selection()
        selection.require(database, chosen)
        files = Export(database, Path(output), with_proofs=proof)
        try:
            _export_catalogs(database, chosen, at, files)
        except OSError as error:
            raise CrawlerdError(f"cannot write {error.filename or output}: {error.strerror}") from None


def _export_catalogs(database: Database, chosen: Selection, at: datetime | None, files: Export) -> None:
    """Writes all that it can, and then raises if anything is left out."""
    problems = []
    for catalog in archive.catalogs(database, chosen):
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
    database: Database, catalog: Catalog, at: datetime, files: Export, *, is_required: bool
) -> None:
    found = answer(archive.moment(database, catalog, at))
    asked = format_time(at, fraction=True)
    sentence = f"At {asked}, {catalog.catalog_id} {found.statement}"
    if isinstance(found, Held):
        common.say(sentence)
        since = format_time(found.since, fraction=True)
        files.add(catalog, found.revision, {"state": found.state, "at": asked, "acknowledgedAt": since})
    elif isinstance(found, Absent) and not is_required:
        common.say(sentence)
    else:
        raise Incomplete(sentence)


def _finish(files: Export) -> None:
    listing = files.finish()
    common.say(f"Wrote {common.counted(len(files.listed), 'catalog')}; {listing} lists them.")
    if left := files.leftovers():
        count = common.counted(len(left), "unlisted file")
        common.say(f"The folder also has {count} of an earlier export, such as {left[0]}.", err=True)


def _export_run(database: Database, run_id: str, output: str) -> None:
    if runs.read(database, run_id) is None:
        raise CrawlerdError(
            f"there is no run {run_id} in this database; ended runs are kept for historySeconds"
        )
    place = count = without_body = 0
    with writer(output) as write:
        while True:
            before = place
            for place, document in runs.documents(database, run_id, before, _DOCUMENTS_PER_READ, bodies=True):  # noqa: B007
                write(document)
                count, without_body = count + 1, without_body + (document.raw is None)
            if place == before:
                break
    expired = f" The bodies of {without_body} have expired or were never stored." if without_body else ""
    common.say(f"Wrote {common.counted(count, 'document')}.{expired}", err=output == "-")
