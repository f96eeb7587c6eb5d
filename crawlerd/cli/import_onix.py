"""`crawlerd import-onix`."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from functools import cache
from typing import NamedTuple

import click

from crawlerd.catalog.admin import config_agreement
from crawlerd.catalog.clients.download import Downloader, Spool
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.formats import limits
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import is_path_safe, read_index
from crawlerd.catalog.kinds import STATE_TABLES
from crawlerd.catalog.onix import go_tables, inner_ids
from crawlerd.catalog.onix import importer as store
from crawlerd.catalog.onix.go_tables import Cursor, NoInnerId, Owned
from crawlerd.cli import common
from crawlerd.config.settings import Settings
from crawlerd.db.database import Database, Dsn, Session
from crawlerd.db.scratch import ScratchDatabase
from crawlerd.metrics import Metrics
from crawlerd.text import without_credentials


@click.command("import-onix", epilog=common.example("crawlerd import-onix --config adapter.yaml --dry-run"))
@common.config_option
@click.option(
    "--from",
    "source",
    metavar="DSN",
    envvar="CRAWLERD_IMPORT_FROM",
    help="The Go crawler's database, which is only read. Default: dbDsn.",
)
@click.option("--repush", is_flag=True, help="Have the next sync push every active catalog once more.")
@click.option("--dry-run", is_flag=True, help="Report what would be imported, and change nothing.")
@common.json_option
def import_onix(config: str | None, source: str | None, repush: bool, dry_run: bool, as_json: bool) -> None:
    """Take over the cursors of the Go crawler. Stop that first. It is safe to repeat."""
    settings = common.load_settings(config, catalogs=True)
    with common.open_database(settings, "as it is" if dry_run else "write") as real:
        if not dry_run:
            config_agreement.require_agreement(
                real, settings
            )  # before the slow part; taking over checks again
        go_crawlers = Database(Dsn(source, ca_file=settings.ca_file), patience=300) if source else real
        with go_crawlers.direct() as session:
            tables = store.read_tables(session)
        with ScratchDatabase(real, STATE_TABLES) if dry_run else nullcontext(real) as database:
            counts, skipped, unknown = _import(database, settings, tables, repush=repush)
    if as_json:
        common.print_json({"dryRun": dry_run, **counts, "skipped": skipped, "innerIdUnknown": unknown})
    else:
        _say_counts("Would import" if dry_run else "Imported", counts, skipped)
        _say_unknown(unknown)
        if counts["active"] and not repush:
            common.say(
                "Unchanged catalogs are not pushed again, though the Go crawler may have left out offers or visibleTo."
            )
            common.say("To repair that, import with --repush, or run `crawlerd resync --all` afterwards.")
    sys.exit(1 if skipped else 0)


class _Imported(NamedTuple):
    counts: dict[str, int]
    skipped: dict[str, str]
    """Why each of these catalogs was not imported."""
    unknown: dict[str, str]
    """Why the inner id of each of these catalogs is not known."""


def _import(database: Database, settings: Settings, tables: go_tables.Tables, *, repush: bool) -> _Imported:
    """Asks the registry and the publishers what the tables do not say, and then stores it all at once."""
    downloader, registry = Downloader(settings, Metrics()), Registry(settings, Metrics())
    owned, skipped = _with_nodes(go_tables.cursors(tables), downloader, _listers(registry, settings))
    settled = store.settled(database)
    unread = [each for each in owned if each.is_in_discovery and each.row_id not in settled]
    entry_ids = {row["catalog_id"] for row in (*tables.catalogs, *tables.queue)}
    found = go_tables.without_disputes(inner_ids.learn(downloader, registry, unread), entry_ids)

    def take_over(session: Session) -> tuple[list[Owned], list[Owned]]:
        config_agreement.begin_work(session, settings)
        added, refused = store.add(session, owned, found), store.add_inner_ids(session, found)
        if repush:
            store.repush(session)
        return added, refused

    added, refused = database.transact(take_over)
    found |= dict.fromkeys(refused, go_tables.TAKEN)
    unknown = {
        each.cursor.catalog_id: why.reason for each, why in found.items() if isinstance(why, NoInnerId)
    }
    return _Imported(_counts([each.cursor for each in added], len(owned)), skipped, unknown)


def _counts(added: list[Cursor], total: int) -> dict[str, int]:
    retired = sum(1 for each in added if each.retired)
    retiring = sum(1 for each in added if each.must_retire)
    active = len(added) - retired - retiring
    return {"active": active, "retired": retired, "toRetire": retiring, "alreadyKnown": total - len(added)}


def _say_counts(verb: str, counts: dict[str, int], skipped: dict[str, str]) -> None:
    common.say(
        f"{verb} {counts['active']} active, {counts['retired']} retired and {counts['toRetire']} waiting to be"
        f" retired; {counts['alreadyKnown']} known already."
    )
    for name, why in skipped.items():
        common.say(f"  skipped {name}: {why}")


def _say_unknown(unknown: dict[str, str]) -> None:
    if not unknown:
        return
    common.say(f"The inner id (catalog.id) of {common.counted(len(unknown), 'catalog')} is unknown:")
    for name, why in unknown.items():
        common.say(f"  {name}: {why}")
    common.say("Until its first sync, each can be wiped or hidden under its catalogId only.")
    common.say("Import again once its files answer, or check that Discovery holds it under no other id.")


def _with_nodes(
    cursors: Iterable[Cursor], downloader: Downloader, listers: dict[str, set[str]]
) -> tuple[list[Owned], dict[str, str]]:
    """Each cursor with its node, and why the others have none."""

    @cache
    def node_in(url: str) -> str:
        with suppress(Fault), Spool() as spool:
            return read_index(spool.read(downloader.fetch(url, spool))).node_id
        return ""

    owned, skipped = [], {}
    for cursor in cursors:
        url = cursor.index_url
        node_id = cursor.owner or node_in(url) or _prefix_of(cursor.catalog_id)
        # The Go crawler took the first subscriber that listed an index for its owner, who may be a rival.
        if listers[url] - {node_id} and node_in(url) in listers[url]:
            node_id = node_in(url)
        if not cursor.catalog_id.strip() or len(cursor.catalog_id.encode()) > limits.MAX_ID_BYTES:
            skipped[cursor.catalog_id] = f"the id is empty or longer than {limits.MAX_ID_BYTES} bytes"
        elif not is_path_safe(node_id):
            skipped[cursor.catalog_id] = (
                f"its node is unknown; import again when {without_credentials(url)} answers"
            )
        else:
            owned.append(Owned(node_id, cursor))
    return owned, skipped


def _prefix_of(catalog_id: str) -> str:
    prefix, slash, _ = catalog_id.partition("/")
    return prefix if slash else ""


def _listers(registry: Registry, settings: Settings) -> dict[str, set[str]]:
    listers = defaultdict(set)
    for network in settings.networks:
        try:
            listing, _ = registry.network(network)
        except Fault as fault:
            common.log.warning(
                "%s: %s, so the Go crawler's owners are taken as they are", network, fault.message
            )
            continue
        for subscriber, urls in listing.items():
            for url in urls:
                listers[url].add(subscriber)
    return listers
