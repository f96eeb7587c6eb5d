"""`crawlerd history`."""

import click

from crawlerd.catalog import selection
from crawlerd.catalog.archive import history as history_format
from crawlerd.catalog.archive import reads
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.selection import Selection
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
@click.option(
    "--after", metavar="CURSOR", help="Show the first N events after this one. '' starts at the oldest."
)
@common.json_option
def history(
    config: str | None, chosen: Selection | None, limit: int, after: str | None, as_json: bool
) -> None:
    """Show each revision of a catalog, each push and each operator's act: what changed, and why."""
    chosen = selecting.required(chosen)
    with common.open_database(common.load_settings(config), "read") as database:
        events = (
            reads.history(database, chosen, limit + 1)
            if after is None
            else reads.after(database, chosen, after, limit)
        )
        if not _are_all_acted_on(chosen, events):
            selection.require(database, chosen)
    items = [history_format.as_json(event) for event in events[-limit:]]
    if as_json:
        common.print_json(items)
    else:
        _print(items, names_catalogs=len(chosen.catalogs) != 1 or len(chosen.nodes) > 1)
    if len(events) > limit:
        common.say(f"These are the newest {limit} events; a higher --limit shows older ones.", err=True)


def _are_all_acted_on(chosen: Selection, events: list[history_format.HistoryRow]) -> bool:
    """Whether acts name every selected id. A block can name ids that no catalog has, and they have a history too."""
    acts = [each for each in events if each.kind == "act"]
    named = {name for each in acts for name in (each.node_id, each.catalog_id, each.detail.get("providerId"))}
    return bool(chosen.nodes) and named >= {*chosen.nodes, *chosen.catalogs, *chosen.providers}


def _print(items: list[Json], *, names_catalogs: bool) -> None:
    for item in items:
        headline, *details = history_format.describe(item)
        name = item["catalogId"] or item["nodeId"]
        subject = f"{name}: " if names_catalogs and name else ""
        common.say(f"{item['time']:27}  {item['kind']:8}  {subject}{headline}")
        for line in details:
            common.say(f"    {line}")
    if not items:
        common.say("No history.")
