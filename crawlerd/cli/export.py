"""`crawlerd export`."""

from datetime import UTC, datetime

import click

from crawlerd.catalog.selection import Selection
from crawlerd.cli import common, crawl_flags, selecting
from crawlerd.cli.crawl_flags import Typed
from crawlerd.cli.crawl_output import OUTPUT_HELP
from crawlerd.cli.export_catalogs import export_catalogs
from crawlerd.cli.export_run import Request, export_dataset, export_run
from crawlerd.site.options.table import OUTPUT_OPTIONS
from crawlerd.text import parse_time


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
        "crawlerd export --name docs --output docs.jsonl",
    )
)
@common.config_option
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    required=True,
    help=f"A folder for catalogs. For a web run or dataset: {OUTPUT_HELP}",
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
@click.option(
    "--name", metavar="DATASET", type=common.given_text, help="A web dataset's latest pages instead."
)
@crawl_flags.only_changes_option
@crawl_flags.flags(OUTPUT_OPTIONS)
@click.option("--partial", is_flag=True, help="Write a run even if some of its bodies have expired.")
def export(
    config: str | None,
    output: str,
    chosen: Selection | None,
    at: datetime | None,
    proof: bool,
    run: str | None,
    name: str | None,
    only_changes: bool,
    partial: bool,
    **typed: Typed,
) -> None:
    """Write the verified catalogs, as they are or as they were, or a stored web run, as files."""
    request = Request(output, crawl_flags.parse(typed), only_changes, partial)
    asks_for_catalogs = chosen is not None or at is not None or proof
    if sum((run is not None, name is not None, asks_for_catalogs)) > 1:
        raise click.UsageError(
            "--run and --name go neither together nor with --all, --catalog, --node, --provider, --at or --proof"
        )
    if not (run or name) and any((request.chosen, only_changes, partial)):
        raise click.UsageError(
            "--content, --select, --drop, --fields, --only-changes and --partial need --run or --name"
        )
    settings = common.load_settings(config)
    with common.open_database(settings, "read") as database:
        if run:
            export_run(database, settings, run, request)
        elif name:
            export_dataset(database, settings, name, request)
        else:
            export_catalogs(database, chosen or Selection(), output, at, proof=proof)
