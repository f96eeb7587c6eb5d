"""`crawlerd export`."""

from datetime import UTC, datetime

import click

from crawlerd.catalog.store.selection import Selection
from crawlerd.cli import common, crawl_flags, selecting
from crawlerd.cli.crawl_flags import Typed
from crawlerd.cli.export_catalogs import export_catalogs
from crawlerd.cli.export_run import export_run
from crawlerd.site.options import OUTPUT_OPTIONS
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
@crawl_flags.flags(OUTPUT_OPTIONS)
@click.option("--partial", is_flag=True, help="Write a run even if some of its bodies have expired.")
def export(
    config: str | None,
    output: str,
    chosen: Selection | None,
    at: datetime | None,
    proof: bool,
    run: str | None,
    partial: bool,
    **typed: Typed,
) -> None:
    """Write the verified catalogs, as they are or as they were, or a stored web run, as files."""
    if run and (chosen is not None or at or proof):
        raise click.UsageError(
            "--run goes with none of --all, --catalog, --node, --provider, --at and --proof"
        )
    shape = crawl_flags.parse(typed)
    if not run and (shape or partial):
        raise click.UsageError("--content and --partial need --run")
    settings = common.load_settings(config)
    with common.open_database(settings) as database:
        if run:
            export_run(database, settings, run, output, shape, partial=partial)
        else:
            export_catalogs(database, chosen or Selection(), output, at, proof=proof)
