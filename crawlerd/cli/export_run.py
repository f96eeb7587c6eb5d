"""The part of `crawlerd export` that writes a web run or a dataset."""

from collections.abc import Iterable
from typing import NamedTuple

from crawlerd.cli import common
from crawlerd.cli.crawl_output import check_nothing_was_in_the_way
from crawlerd.config.settings import Settings
from crawlerd.db.database import Database
from crawlerd.errors import CrawlerdError
from crawlerd.output_file import is_stdout
from crawlerd.site.config import config_from
from crawlerd.site.content.changes import REAL_CHANGES
from crawlerd.site.durable import runs, whole_run
from crawlerd.site.model.document import Document
from crawlerd.site.options.crawl_options import CrawlOptions, shape_of
from crawlerd.site.options.table import Chosen, apply
from crawlerd.site.output.writer import defaults_for, lacks_body, writer_for
from crawlerd.site.postgres import datasets
from crawlerd.text import printable


class Request(NamedTuple):
    output: str
    chosen: Chosen
    only_changes: bool
    partial: bool


def export_run(database: Database, settings: Settings, run_id: str, request: Request) -> None:
    if runs.read(database, run_id) is None:
        raise CrawlerdError(f"there is no run {printable(run_id, 100)} in this database; see `crawlerd runs`")
    options = _options(database, settings, run_id, request)
    changes = REAL_CHANGES if request.only_changes else ()
    try:
        documents = whole_run.documents(
            database, run_id, changes, shape_of(options).content, partial=request.partial
        )
        _write(documents, options, request)
    except whole_run.BodiesGone as error:
        raise CrawlerdError(
            f"{error}, so {request.output} is left as it is; --partial writes the rest"
        ) from None


def export_dataset(database: Database, settings: Settings, name: str, request: Request) -> None:
    """Writes the dataset's latest state or, with `only_changes`, what its last run found."""
    found = datasets.listing(database, name)
    if not found:
        raise CrawlerdError(
            f"there is no dataset {printable(name, 100)} in this database; see `crawlerd runs`"
        )
    last_run = found[0].last_run
    if not request.only_changes:
        _write(
            datasets.latest_documents(database, name),
            _options(database, settings, last_run, request),
            request,
        )
    elif last_run:
        export_run(database, settings, last_run, request)
    else:
        raise CrawlerdError(f"the runs of {name} were deleted, so its last changes are not known")


def _write(documents: Iterable[Document], options: CrawlOptions, request: Request) -> None:
    with writer_for(request.output, options) as writer:
        for document in documents:
            if lacks_body(document) and not request.partial:
                raise CrawlerdError(
                    f"the body of {document.url} is no longer stored, so {request.output} is left as it is;"
                    " --partial writes the rest"
                )
            writer.write(document)
    summary = f"Wrote {common.counted(writer.count, 'document')}."
    if writer.without_body:
        summary += f" The bodies of {writer.without_body} have expired or were never stored."
    for line in (summary, *(f"  {note}: {count}" for note, count in writer.notes.items())):
        common.say(line, err=is_stdout(request.output))
    check_nothing_was_in_the_way(request.output, writer)


def _options(database: Database, settings: Settings, run_id: str | None, request: Request) -> CrawlOptions:
    """The run's own choices are the defaults, where the output has a place for them."""
    config = config_from(settings)
    plan = runs.plan_of(database, run_id, config) if run_id else None
    defaults = defaults_for(request.output, plan.options if plan else CrawlOptions())
    return apply(request.chosen, defaults, config)[0]
