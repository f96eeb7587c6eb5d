"""`crawlerd explain`."""

import click

from crawlerd.catalog.admin.explain import explain as explanation_of
from crawlerd.cli import common


@click.command(epilog=common.example("crawlerd explain mill.example --item rye --config crawlerd.yaml"))
@click.argument("node", type=common.given_text)
@click.option("--catalog", metavar="ID", default="", help="Only this catalog.")
@click.option("--item", metavar="TEXT", default="", help="Only the items with this in their id or name.")
@click.option(
    "--limit", type=click.IntRange(0), default=20, metavar="N", help="The items to show. Default: 20."
)
@common.config_option
@common.json_option
def explain(node: str, catalog: str, item: str, limit: int, config: str | None, as_json: bool) -> None:
    """Say why buyers cannot see a seller's goods and who must act, and list its items as it signed them."""
    with common.open_database(common.load_settings(config), "read") as database:
        found = explanation_of(database, node, catalog, item)
    if as_json:
        common.print_json(found.to_json(0, limit))
        return
    for cause in found.causes:
        common.say(f"{cause.catalog or node}: {cause.text}")
        common.say(f"    Who must act: {cause.who}")
    if not found.causes:
        common.say("Nothing is known to keep its goods from buyers.")
    for each in found.items[:limit]:
        common.say("  ".join(filter(None, (each.catalog, each.id, each.name, each.price, each.remark))))
    if len(found.items) > limit:
        common.say(f"And {len(found.items) - limit} more; use --item or --limit.")
