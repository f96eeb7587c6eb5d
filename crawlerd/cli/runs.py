"""`crawlerd runs`."""

from collections.abc import Sequence

import click

from crawlerd import blobs
from crawlerd.cli import common
from crawlerd.db.database import Database
from crawlerd.errors import CrawlerdError
from crawlerd.site.durable import deletion, runs
from crawlerd.site.durable.runs import Run
from crawlerd.site.postgres import datasets
from crawlerd.site.postgres.datasets import Dataset
from crawlerd.text import format_time, printable


@click.command(
    "runs",
    epilog=common.example(
        "crawlerd runs", "crawlerd runs --delete RUN_ID", "crawlerd runs --delete-dataset docs"
    ),
)
@click.option(
    "--name", metavar="DATASET", type=common.given_text, help="List only this dataset and its runs."
)
@click.option(
    "--limit", type=click.IntRange(1, 100_000), default=50, metavar="N", help="The newest runs. Default: 50."
)
@click.option(
    "--delete", metavar="RUN_ID", type=common.given_text, help="End a run and delete what it fetched."
)
@click.option(
    "--delete-dataset", metavar="DATASET", type=common.given_text, help="Delete a dataset with all its runs."
)
@common.config_option
@common.json_option
def list_or_delete(
    name: str | None,
    limit: int,
    delete: str | None,
    delete_dataset: str | None,
    config: str | None,
    as_json: bool,
) -> None:
    """List the durable web runs and the datasets, or delete one."""
    if sum(each is not None for each in (name, delete, delete_dataset)) > 1:
        raise click.UsageError("give one of --name, --delete and --delete-dataset")
    with common.open_database(
        common.load_settings(config), "write" if delete or delete_dataset else "read"
    ) as database:
        if delete:
            found = database.transact(lambda db: deletion.delete_run(db, delete))
            _purge(database, f"run {printable(delete, 100)}", found=found)
        elif delete_dataset:
            found = database.transact(lambda db: deletion.delete_dataset(db, delete_dataset))
            _purge(database, f"dataset {printable(delete_dataset, 100)}", found=found)
        else:
            _list(database, name, limit, as_json=as_json)


def _purge(database: Database, what: str, *, found: bool) -> None:
    if not found:
        raise CrawlerdError(f"there is no {what} in this database")
    while database.transact(deletion.purge):
        continue
    with database.direct() as session:
        blobs.expire(session)
    common.say(f"Deleted the {what}.")


def _list(database: Database, name: str | None, limit: int, *, as_json: bool) -> None:
    sets, newest = datasets.listing(database, name), runs.newest(database, "", limit + 1, name)
    if name and not sets:
        raise CrawlerdError(f"there is no dataset {printable(name, 100)} in this database")
    if as_json:
        listed = [run.to_json() for run in newest[:limit]]
        common.print_json({"datasets": [each.to_json() for each in sets], "runs": listed})
        return
    _print_datasets(sets)
    _print_runs(newest[:limit])
    if len(newest) > limit:
        common.say("There are older runs; raise --limit to see them.")


def _print_datasets(sets: Sequence[Dataset]) -> None:
    if sets:
        titles = ["DATASET", "PAGES", "RUNS", "LAST RUN", "KEEPS RUNS"]
        _print_table(titles, [_dataset_row(each) for each in sets])
        common.say()


def _print_runs(listed: Sequence[Run]) -> None:
    if not listed:
        common.say("There are no runs. `crawlerd crawl URL --durable` starts one.")
        return
    titles = ["RUN", "STARTED", "STATE", "PAGES", "FAILED", "DATASET", "SEED"]
    _print_table(titles, [_run_row(run) for run in listed])


def _dataset_row(dataset: Dataset) -> list[str]:
    last_run = format_time(dataset.last_run_at) if dataset.last_run_at else "-"
    keep = f"{dataset.keep_seconds / 86400:.3g} days" if dataset.keep_seconds else "historySeconds"
    return [dataset.name, str(dataset.pages), str(dataset.runs), last_run, keep]


def _run_row(run: Run) -> list[str]:
    return [
        run.id,
        format_time(run.started_at),
        run.stopped_by or run.state,
        str(run.pages),
        str(run.tally.failed),
        run.dataset or "-",
        run.first_seed,
    ]


def _print_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    for row in (titles, *rows):
        common.say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
