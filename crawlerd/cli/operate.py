"""Commands that change stored state and leave the work to the daemon or the next `crawlerd sync`."""

from collections.abc import Callable

import click

from crawlerd.catalog.store import fleet, repairs
from crawlerd.catalog.store.repairs import Selection
from crawlerd.catalog.store.status import with_node
from crawlerd.cli import common
from crawlerd.db import leadership
from crawlerd.db import migrate as migrations
from crawlerd.db.sql import Queryable
from crawlerd.text import format_time, without_credentials

_WAITING_SHOWN = 200
_all_option = click.option("--all", "everything", is_flag=True, help="Every catalog.")


@click.command(epilog=common.example("crawlerd migrate --config crawlerd.yaml"))
@common.config_option
def migrate(config: str | None) -> None:
    """Bring the database's schema up to date, then exit."""
    with common.open_database(common.load_settings(config), migrated=False) as database:
        applied = migrations.migrate(database)
    common.say(f"Applied {', '.join(applied)}." if applied else "The schema is up to date.")


@click.command(epilog=common.example("crawlerd retry --config crawlerd.yaml --node mill.example"))
@common.config_option
@common.catalog_option
@common.node_option
@_all_option
def retry(config: str | None, catalog: str | None, node: str | None, everything: bool) -> None:
    """Try parked, abandoned and refused catalogs again, now."""
    chosen = _selection(node, catalog, everything)
    _repair(config, lambda db: repairs.retry(db, repairs.find(db, chosen)), "to be tried again")


@click.command(epilog=common.example("crawlerd resync --config crawlerd.yaml --all"))
@common.config_option
@common.catalog_option
@common.node_option
@_all_option
@click.option(
    "--restored",
    is_flag=True,
    help="crawlerd's own database is from a backup: push each catalog only after its index is read again.",
)
def resync(
    config: str | None, catalog: str | None, node: str | None, everything: bool, restored: bool
) -> None:
    """Push again from the stored revisions, after Discovery lost data. No publisher need be reachable."""
    chosen = _selection(node, catalog, everything)
    purpose = "to be pushed again"
    if not restored:
        _repair(config, lambda db: repairs.resync(db, repairs.find(db, chosen)), purpose, must_agree=True)
        return
    waiting: list[repairs.Waiting] = []

    def distrust(db: Queryable) -> int:
        count = repairs.resync_restored(db, repairs.find(db, chosen))
        waiting[:] = repairs.awaiting_index(db, chosen)
        return count

    _repair(config, distrust, purpose, must_agree=True)
    _print_waiting(waiting)


def _print_waiting(waiting: list[repairs.Waiting]) -> None:
    if not waiting:
        return
    common.say(
        "These wait until their index is read again. Until then `sync` and `status` show awaits_index:"
    )
    for each in waiting[:_WAITING_SHOWN]:
        common.say(
            f"  {with_node(each.catalog_id, each.node_id)}  {without_credentials(each.index_url or '')}"
        )
    if len(waiting) > _WAITING_SHOWN:
        common.say(f"  and {len(waiting) - _WAITING_SHOWN} more")


@click.command(
    epilog=common.example(
        "crawlerd block --config crawlerd.yaml --node fraud.example --reason 'counterfeit goods'",
        "crawlerd block --config crawlerd.yaml --list",
    )
)
@common.config_option
@common.catalog_option
@common.node_option
@click.option("--reason", metavar="TEXT", default="no reason was given", help="The publisher can read it.")
@click.option("--list", "only_list", is_flag=True, help="Show the blocks, and change nothing.")
def block(config: str | None, catalog: str | None, node: str | None, reason: str, only_list: bool) -> None:
    """Hide a catalog, or all that a node publishes now and later, until `crawlerd unblock`."""
    if not only_list:
        chosen = _selection(node, catalog)
        _repair(config, lambda db: repairs.block(db, _with_node(db, chosen), reason), "to be hidden")
        return
    with common.open_database(common.load_settings(config)) as database:
        found = repairs.blocks(database)
    for row in found:
        what = f"{row.catalog_id or 'every catalog'} of {row.node_id}"
        common.say(
            f"{format_time(row.blocked_at)}  {'released' if row.wipes else 'hidden'}  {what}: {row.reason}"
        )
    if not found:
        common.say("No blocks.")


@click.command(epilog=common.example("crawlerd unblock --config crawlerd.yaml --node fraud.example"))
@common.config_option
@common.catalog_option
@common.node_option
def unblock(config: str | None, catalog: str | None, node: str | None) -> None:
    """Undo `crawlerd block` or `crawlerd release`."""
    chosen = _selection(node, catalog)
    _repair(config, lambda db: repairs.unblock(db, _with_node(db, chosen)), "to be restored")


@click.command(epilog=common.example("crawlerd release cat-ev-001 --config crawlerd.yaml"))
@click.argument("identifier", metavar="ID", type=common.given_text)
@common.config_option
@click.option("--reason", metavar="TEXT", default="its id was released", help="The holder can read it.")
def release(identifier: str, config: str | None, reason: str) -> None:
    """Take an id from the catalog that holds it. That one is wiped and blocked; one that waits gets the id."""

    def take(db: Queryable) -> int:
        holder = repairs.release(db, identifier, reason)
        common.say(f"{identifier} is held by {holder.catalog_id} of {holder.node_id}.")
        return 1

    _repair(config, take, "to be wiped")


@click.command(epilog=common.example("crawlerd reset --config crawlerd.yaml --node mill.example"))
@common.config_option
@common.catalog_option
@common.node_option
def reset(config: str | None, catalog: str | None, node: str | None) -> None:
    """Accept lower versions once, from a publisher that lost its history. Retired catalogs stay retired."""
    chosen = _selection(node, catalog)
    _repair(config, lambda db: repairs.reset(db, repairs.find(db, chosen)), "to be read afresh")


def _selection(node: str | None, catalog: str | None, everything: bool | None = None) -> Selection:
    if bool(everything) == bool(node or catalog):
        raise click.UsageError(f"give --catalog or --node{'' if everything is None else ', or else --all'}")
    return Selection(node, catalog)


def _with_node(db: Queryable, chosen: Selection) -> Selection:
    """A block may come ahead of the catalogs, so a node need not be known."""
    return chosen if chosen.node_id else repairs.find(db, chosen)


def _repair(
    config: str | None, work: Callable[[Queryable], int], purpose: str, *, must_agree: bool = False
) -> None:
    """With `must_agree`, a configuration that names a push URL must be that of the live workers."""
    settings = common.load_settings(config)
    with common.open_database(settings) as database:
        if must_agree and settings.syncs_catalogs:
            fleet.require_agreement(database, settings)
        count = database.transact(work)
        has_daemon = any(node.alive and "catalog" in node.leads for node in leadership.nodes(database))
    who = (
        "The daemon is doing it now." if has_daemon else "No daemon is running, so run `crawlerd sync` next."
    )
    common.say(f"{common.counted(count, 'catalog')} {purpose}. {who if count else ''}".strip())
