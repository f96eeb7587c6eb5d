"""Commands that change stored state and leave the work to the daemon or the next `crawlerd sync`."""

from collections.abc import Callable
from functools import partial

import click

from crawlerd.catalog import selection
from crawlerd.catalog.admin import acts, config_agreement, repairs
from crawlerd.catalog.admin import erase as erasure
from crawlerd.catalog.admin.repairs import Grounds
from crawlerd.catalog.admin.status import with_node
from crawlerd.catalog.selection import Selection
from crawlerd.cli import common, selecting
from crawlerd.db import leadership, retention
from crawlerd.db import migrate as migrations
from crawlerd.db.database import Database
from crawlerd.db.sql import Queryable
from crawlerd.text import format_time, printable, some_of, without_credentials

_WAITING_SHOWN = 200
_PURPOSES = {
    "retry": "tried again", "resync": "pushed again", "block": "hidden", "unblock": "restored",
    "approve": "taken off sale", "release": "wiped", "erase": "wiped", "reset": "read afresh",
}  # fmt: skip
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
@common.json_option
def retry(config: str | None, chosen: Selection | None, reason: str, as_json: bool) -> None:
    """Try parked, abandoned and refused catalogs again, now."""
    _run(config, _act("retry", reason), chosen, as_json=as_json)


@click.command(epilog=common.example("crawlerd resync --config crawlerd.yaml --all"))
@common.config_option
@selecting.options()
@click.option(
    "--restored",
    is_flag=True,
    help="crawlerd's own database is from a backup: push each catalog only after its index is read again.",
)
@_reason_option
@common.json_option
def resync(config: str | None, chosen: Selection | None, restored: bool, reason: str, as_json: bool) -> None:
    """Push again from the stored revisions, after Discovery lost data. No publisher need be reachable."""
    if not restored:
        _run(config, _act("resync", reason), chosen, as_json=as_json)
        return
    named, waiting = selecting.required(chosen), list[repairs.AwaitingIndex]()

    def resync_and_list(database: Database) -> int:
        selection.require(database, named)
        count = acts.perform(database, _act("resync --restored", reason), named, repairs.resync_restored)
        waiting.extend(repairs.awaiting_index(database, named))
        return count

    _repair(config, "resync", resync_and_list, as_json=as_json)
    if not as_json:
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
@common.json_option
def block(
    config: str | None, chosen: Selection | None, reason: str, note: str, only_list: bool, as_json: bool
) -> None:
    """Hide catalogs, or all that a node or one of its providers has now and later, until `crawlerd unblock`."""
    if only_list:
        _list_blocks(config, chosen or Selection(), as_json=as_json)
        return
    named = _block_selection(chosen)
    misses: list[str] = []

    def hide(database: Database) -> int:
        misses.extend(selection.misses(database, named))
        return acts.run(database, _act("block", reason, note), named)

    _repair(config, "block", hide, as_json=as_json)
    for message in misses:
        common.say(f"crawlerd: {message}", err=True)
    if misses:
        common.say(
            "crawlerd: the block holds for what is published later; `crawlerd unblock` undoes it", err=True
        )


def _list_blocks(config: str | None, chosen: Selection, *, as_json: bool) -> None:
    with common.open_database(common.load_settings(config), "read") as database:
        found = repairs.blocks(database, chosen)
    if as_json:
        common.print_json([each.to_json() for each in found])
        return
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
@common.json_option
def unblock(config: str | None, chosen: Selection | None, reason: str, as_json: bool) -> None:
    """Undo `crawlerd block`, `crawlerd release` or the block of `crawlerd erase`."""
    _run(config, _act("unblock", reason), _block_selection(chosen), as_json=as_json)


@click.command(
    epilog=common.example(
        "crawlerd approve --config crawlerd.yaml",
        "crawlerd approve --config crawlerd.yaml --node mill.example",
    )
)
@common.config_option
@selecting.options()
@_reason_option
@common.json_option
def approve(config: str | None, chosen: Selection | None, reason: str, as_json: bool) -> None:
    """List the takedowns that the brake holds, or let the selected ones go ahead."""
    if chosen is not None:
        _run(config, _act("approve", reason), chosen, as_json=as_json)
        return
    with common.open_database(common.load_settings(config), "read") as database:
        waiting = repairs.awaiting_approval(database, Selection())
    if as_json:
        common.print_json(
            [
                {"nodeId": node, "catalogId": name, "cause": cause, "since": format_time(since)}
                for node, name, cause, since in waiting
            ]
        )
        return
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
@common.json_option
def release(identifiers: tuple[str, ...], config: str | None, reason: str, note: str, as_json: bool) -> None:
    """Free an id: wipe and block the catalog that holds it. A catalog that waits for the id then gets it."""
    act = _act("release", reason, note)

    def take(database: Database) -> int:
        holders = database.transact(
            lambda db: {each: acts.release(db, act, each) for each in dict.fromkeys(identifiers)}
        )
        for identifier, holder in holders.items():
            common.say(f"{identifier} is held by {holder}.", err=as_json)
        return len(set(holders.values()))

    _repair(config, "release", take, as_json=as_json)


@click.command(epilog=common.example("crawlerd reset --config crawlerd.yaml --node mill.example"))
@common.config_option
@selecting.options(with_all=False)
@_reason_option
@common.json_option
def reset(config: str | None, chosen: Selection | None, reason: str, as_json: bool) -> None:
    """Accept lower versions once, from a publisher that lost its history. Retired catalogs stay retired."""
    _run(config, _act("reset", reason), chosen, as_json=as_json)


@click.command(
    epilog=common.example(
        "crawlerd erase --config crawlerd.yaml --node mill.example --reason 'its request' --yes"
    )
)
@common.config_option
@click.option("--node", metavar="ID", type=common.given_text, required=True, help="The publisher.")
@click.option(
    "--reason", metavar="TEXT", type=common.given_text, required=True, help="It stays in the history."
)
@click.option("--yes", is_flag=True, help="Confirm it. The archive of this publisher cannot be brought back.")
@common.json_option
def erase(config: str | None, node: str, reason: str, yes: bool, as_json: bool) -> None:
    """Wipe a publisher from Discovery, delete all its stored content, and block it."""
    if not yes:
        raise click.UsageError(f"this deletes every stored revision of {printable(node)} for good; add --yes")
    act, chosen = _act("erase", reason), Selection((node,))

    def erase_all(db: Queryable) -> int:
        selection.require(db, chosen)
        return acts.perform(db, act, chosen, partial(erasure.erase, grounds=act.grounds))

    _repair(config, "erase", lambda database: database.transact(erase_all), as_json=as_json)


def _act(name: str, reason: str, note: str = "") -> acts.Act:
    return acts.Act(name, common.operator(), Grounds(reason, note))


def _run(config: str | None, act: acts.Act, chosen: Selection | None, *, as_json: bool) -> None:
    named = selecting.required(chosen)
    _repair(config, act.name, lambda database: acts.run(database, act, named), as_json=as_json)


def _repair(config: str | None, name: str, work: Callable[[Database], int], *, as_json: bool) -> None:
    """Runs `work`, and prints how many catalogs were queued and who will process them."""
    settings = common.load_settings(config)
    with common.open_database(settings) as database:
        if name == "resync" and settings.syncs_catalogs:  # It must not be taken for a push to another target.
            config_agreement.require_agreement(database, settings)
        count = work(database)
        has_daemon = any(node.alive and "catalog" in node.leads for node in leadership.nodes(database))
    summary = f"{common.counted(count, 'catalog')} to be {_PURPOSES[name]}."
    if as_json:
        common.print_json({"act": name, "catalogs": count})
    elif count == 0:
        common.say(summary)
    elif has_daemon:
        common.say(f"{summary} The daemon is doing it now.")
    else:
        common.say(f"{summary} No daemon is running, so run `crawlerd sync` next.")
