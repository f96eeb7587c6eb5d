"""Commands that change stored state and leave the work to the daemon or the next `crawlerd sync`."""

import getpass
import os
import socket
from collections.abc import Callable

import click

from crawlerd.catalog import selection
from crawlerd.catalog.admin import acts, config_agreement, repairs
from crawlerd.catalog.admin.repairs import Grounds
from crawlerd.catalog.admin.status import with_node
from crawlerd.catalog.selection import Selection
from crawlerd.cli import common, selecting
from crawlerd.db import leadership, retention
from crawlerd.db import migrate as migrations
from crawlerd.db.sql import Queryable
from crawlerd.text import format_time, some_of, without_credentials

_WAITING_SHOWN = 200
_note_option = click.option(
    "--note", metavar="TEXT", default="", help="Private: only `block --list` and `history` show it."
)
_reason_option = click.option("--reason", metavar="TEXT", default="", help="Why. `history` shows it.")


@click.command(epilog=common.example("crawlerd migrate --config crawlerd.yaml"))
@common.config_option
def migrate(config: str | None) -> None:
    """Bring the database's schema up to date, then exit."""
    settings = common.load_settings(config)
    with common.open_database(settings, "as it is") as database:
        applied = migrations.migrate(database)
        retention.store(database, settings)
    common.say(f"Applied {', '.join(applied)}." if applied else "The schema is up to date.")


@click.command(epilog=common.example("crawlerd apply --config crawlerd.yaml"))
@common.config_option
def apply(config: str | None) -> None:
    """Put a file's discoveryPushUrl, networks, staticIndexUrls and retentions in force for every node."""
    settings = common.load_settings(config)
    with common.open_database(settings, "as it is") as database:
        migrations.migrate(database)
        changes = retention.store(database, settings, is_ordered=True)
        if settings.syncs_catalogs:
            changes += database.transact(lambda db: config_agreement.apply(db, settings))
        conflicts = config_agreement.conflicts(database)
    common.say(
        f"Now in force: {'; '.join(changes)}." if changes else "This configuration was in force already."
    )
    for each in conflicts:
        common.say(f"Restart the worker {each.node_id} on {each.host} with this configuration.")


@click.command(epilog=common.example("crawlerd retry --config crawlerd.yaml --node mill.example"))
@common.config_option
@selecting.options()
@_reason_option
def retry(config: str | None, chosen: Selection | None, reason: str) -> None:
    """Try parked, abandoned and refused catalogs again, now."""
    _repair(config, _checked_act(_act("retry", reason), chosen, repairs.retry), "to be tried again")


@click.command(epilog=common.example("crawlerd resync --config crawlerd.yaml --all"))
@common.config_option
@selecting.options()
@click.option(
    "--restored",
    is_flag=True,
    help="crawlerd's own database is from a backup: push each catalog only after its index is read again.",
)
@_reason_option
def resync(config: str | None, chosen: Selection | None, restored: bool, reason: str) -> None:
    """Push again from the stored revisions, after Discovery lost data. No publisher need be reachable."""
    purpose = "to be pushed again"
    if not restored:
        _repair(config, _checked_act(_act("resync", reason), chosen, repairs.resync), purpose, is_resync=True)
        return
    waiting: list[repairs.AwaitingIndex] = []

    def resync_and_list(db: Queryable, chosen: Selection) -> int:
        count = repairs.resync_restored(db, chosen)
        waiting[:] = repairs.awaiting_index(db, chosen)
        return count

    _repair(
        config,
        _checked_act(_act("resync --restored", reason), chosen, resync_and_list),
        purpose,
        is_resync=True,
    )
    print_waiting(waiting)


def print_waiting(waiting: list[repairs.AwaitingIndex]) -> None:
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
        "crawlerd block --config crawlerd.yaml --node mall.example --provider shop-7 --note 'ticket 4411'",
        "crawlerd block --config crawlerd.yaml --list",
    )
)
@common.config_option
@selecting.options(with_all=False)
@click.option("--reason", metavar="TEXT", default="no reason was given", help="The publisher can read it.")
@_note_option
@click.option("--list", "only_list", is_flag=True, help="Show the blocks, and change nothing.")
def block(config: str | None, chosen: Selection | None, reason: str, note: str, only_list: bool) -> None:
    """Hide catalogs, or all that a node or one of its providers has now and later, until `crawlerd unblock`."""
    if only_list:
        _list_blocks(config, chosen or Selection())
        return
    named = _block_selection(chosen)
    misses: list[str] = []
    act = _act("block", reason, note)

    def hide(db: Queryable, chosen: Selection) -> int:
        misses[:] = selection.misses(db, chosen)
        return repairs.block(db, chosen, act.grounds)

    _repair(config, lambda db: acts.perform(db, act, named, hide), "to be hidden")
    for message in misses:
        common.say(f"crawlerd: {message}", err=True)
    if misses:
        common.say(
            "crawlerd: the block holds for what is published later; `crawlerd unblock` undoes it", err=True
        )


def _list_blocks(config: str | None, chosen: Selection) -> None:
    with common.open_database(common.load_settings(config), "read") as database:
        found = repairs.blocks(database, chosen)
    for each in found:
        effect = "released" if each.wipes else "hidden"
        common.say(f"{format_time(each.at)}  {effect}  {each.what}: {each.grounds.reason}")
        common.say(f"    hides: {some_of(each.hides) or 'nothing yet'}")
        if each.grounds.note:
            common.say(f"    note: {each.grounds.note}")
    if not found:
        common.say("No blocks.")


def _block_selection(chosen: Selection | None) -> Selection:
    chosen = selecting.required(chosen)
    if chosen.catalogs and chosen.providers:
        raise click.UsageError("a block names catalogs or providers, not both")
    return chosen


@click.command(epilog=common.example("crawlerd unblock --config crawlerd.yaml --node fraud.example"))
@common.config_option
@selecting.options(with_all=False)
@_reason_option
def unblock(config: str | None, chosen: Selection | None, reason: str) -> None:
    """Undo `crawlerd block` or `crawlerd release`."""
    named = _block_selection(chosen)
    _repair(
        config, lambda db: acts.perform(db, _act("unblock", reason), named, repairs.unblock), "to be restored"
    )


@click.command(
    epilog=common.example(
        "crawlerd approve --config crawlerd.yaml",
        "crawlerd approve --config crawlerd.yaml --node mill.example",
    )
)
@common.config_option
@selecting.options()
@_reason_option
def approve(config: str | None, chosen: Selection | None, reason: str) -> None:
    """List the takedowns that the brake holds, or let the selected ones go ahead."""
    if chosen is not None:
        _repair(
            config, _checked_act(_act("approve", reason), chosen, repairs.approve), "to be taken off sale"
        )
        return
    with common.open_database(common.load_settings(config), "read") as database:
        waiting = repairs.awaiting_approval(database, Selection())
    for each in waiting:
        common.say(f"{format_time(each.since)}  {with_node(each.catalog_id, each.node_id)}: {each.cause}")
    if waiting:
        common.say(
            f"The brake keeps {common.counted(len(waiting), 'catalog')} on sale. If this is a mistake, correct it."
            " If not, run `crawlerd approve` with --all, --node or --catalog."
        )
    else:
        common.say("No takedown waits.")


@click.command(epilog=common.example("crawlerd release cat-ev-001 --config crawlerd.yaml"))
@click.argument("identifiers", metavar="ID...", type=common.given_text, nargs=-1, required=True)
@common.config_option
@click.option("--reason", metavar="TEXT", default="its id was released", help="The holder can read it.")
@_note_option
def release(identifiers: tuple[str, ...], config: str | None, reason: str, note: str) -> None:
    """Free an id: wipe and block the catalog that holds it. A catalog that waits for the id then gets it."""
    act = _act("release", reason, note)

    def take(db: Queryable) -> int:
        holders = {each: acts.release(db, act, each) for each in dict.fromkeys(identifiers)}
        for identifier, holder in holders.items():
            common.say(f"{identifier} is held by {holder}.")
        return len(set(holders.values()))

    _repair(config, take, "to be wiped")


@click.command(epilog=common.example("crawlerd reset --config crawlerd.yaml --node mill.example"))
@common.config_option
@selecting.options(with_all=False)
@_reason_option
def reset(config: str | None, chosen: Selection | None, reason: str) -> None:
    """Accept lower versions once, from a publisher that lost its history. Retired catalogs stay retired."""
    _repair(config, _checked_act(_act("reset", reason), chosen, repairs.reset), "to be read afresh")


def _act(name: str, reason: str, note: str = "") -> acts.Act:
    return acts.Act(name, operator(), Grounds(reason, note))


def operator() -> str:
    """Who runs this command, as the journal records it."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"


def _checked_act(act: acts.Act, chosen: Selection | None, repair: acts.Work) -> Callable[[Queryable], int]:
    """Returns a function that performs the act, or raises with nothing changed if an id matches no catalog."""
    named = selecting.required(chosen)

    def work(db: Queryable) -> int:
        selection.require(db, named)
        return acts.perform(db, act, named, repair)

    return work


def _repair(
    config: str | None, work: Callable[[Queryable], int], purpose: str, *, is_resync: bool = False
) -> None:
    """Runs `work` in a transaction, and prints how many catalogs were queued and who will process them.

    A resync makes its own transactions. If its settings have a push URL, they must be the ones in force.
    """
    settings = common.load_settings(config)
    with common.open_database(settings) as database:
        if is_resync and settings.syncs_catalogs:
            config_agreement.require_agreement(database, settings)
        count = work(database) if is_resync else database.transact(work)
        has_daemon = any(node.alive and "catalog" in node.leads for node in leadership.nodes(database))
    summary = f"{common.counted(count, 'catalog')} {purpose}."
    if count == 0:
        common.say(summary)
    elif has_daemon:
        common.say(f"{summary} The daemon is doing it now.")
    else:
        common.say(f"{summary} No daemon is running, so run `crawlerd sync` next.")
