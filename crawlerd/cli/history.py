"""`crawlerd history`."""

import click

from crawlerd.catalog.rules import history as rules
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.catalog.store import archive, selection
from crawlerd.catalog.store.selection import Selection
from crawlerd.cli import common, selecting


@click.command(
    epilog=common.example(
        "crawlerd history --config crawlerd.yaml --catalog mill.example/flour",
        "crawlerd history --config crawlerd.yaml --node mill.example --json",
    )
)
@common.config_option
@selecting.options()
@click.option(
    "--limit",
    type=click.IntRange(1, 1_000_000),
    default=1000,
    show_default=True,
    metavar="N",
    help="Show the newest N events.",
)
@common.json_option
def history(config: str | None, chosen: Selection | None, limit: int, as_json: bool) -> None:
    """Show each revision of a catalog and each push: what changed, and why it was sent."""
    chosen = selecting.required(chosen)
    with common.open_database(common.load_settings(config)) as database:
        selection.require(database, chosen)
        events = archive.history(database, chosen, limit + 1)
    items = rules.as_json(events[-limit:])
    if as_json:
        common.print_json(items)
    else:
        _print(items, names_catalogs=len(chosen.catalogs) != 1 or len(chosen.nodes) > 1)
    if len(events) > limit:
        common.say(f"These are the newest {limit} events; a higher --limit shows older ones.", err=True)


def _print(items: list[Json], *, names_catalogs: bool) -> None:
    for item in items:
        headline, *details = rules.describe(item)
        subject = f"{item['catalogId'] or item['nodeId']}: " if names_catalogs else ""
        common.say(f"{item['time']:27}  {item['kind']:8}  {subject}{headline}")
        for line in details:
            common.say(f"    {line}")
    if not items:
        common.say("No history.")
