"""`crawlerd backup` and `crawlerd restore`."""

import os

import click
import psycopg

from crawlerd.catalog.admin import acts, repairs
from crawlerd.catalog.selection import Selection
from crawlerd.cli import common
from crawlerd.cli.operate import print_waiting
from crawlerd.db import dump, leadership, migrate, retention
from crawlerd.db.database import Session
from crawlerd.errors import CrawlerdError
from crawlerd.output_file import open_output


@click.command(epilog=common.example("crawlerd backup crawlerd.dump --config crawlerd.yaml"))
@click.argument("file", type=click.Path(dir_okay=False))
@common.config_option
def backup(file: str, config: str | None) -> None:
    """Write the whole database to FILE. The nodes may keep running, and the schema may be an older one."""
    with common.open_database(common.load_settings(config), "as it is") as database:
        with database.direct() as session:
            if migrate.pending(session) == migrate.shipped():
                raise CrawlerdError("this database has no tables of crawlerd, so there is nothing to back up")
        os.umask(0o077)  # A backup holds the operator's key, and the credentials of running crawls.
        with open_output(file) as output:
            dump.write(database, output)
    common.say(f"Wrote {file}.", err=True)


@click.command(epilog=common.example("crawlerd restore crawlerd.dump --config crawlerd.yaml"))
@click.argument("file", type=click.Path(dir_okay=False))
@common.config_option
@click.option(
    "--no-migrate", is_flag=True, help="Keep the backup's schema, to go back to the release that made it."
)
def restore(file: str, config: str | None, no_migrate: bool) -> None:
    """Replace the whole database with a backup, or change nothing. Stop every node first."""
    settings = common.load_settings(config)
    with common.open_database(settings, "as it is") as database, database.direct() as session:
        migrate.lift_time_limits(session)
        dump.check(session, file)
        leadership.require_no_node(session, "Stop every node before a restore.")
        blocks = _current_blocks(session)
        try:
            with session.transaction():
                dump.load(session, file)
                if not no_migrate:
                    migrate.apply_pending(session)
                    retention.store(session, settings, is_ordered=True)
                    added = _prepare(session, blocks or [])
        except psycopg.Error as error:
            raise CrawlerdError(f"nothing was restored: {error.diag.message_primary or error}") from None
        common.say(f"Restored {file}.")
        if no_migrate:
            common.say(
                "Repeat the later blocks, and run the old release's `crawlerd resync --all --restored`."
            )
            return
        if blocks is None:
            common.say("The old blocks could not be read. Repeat those that were made after the backup.")
        elif added:
            common.say(f"Kept {common.counted(added, 'later block')}.")
        print_waiting(repairs.awaiting_index(session, Selection()))


def _current_blocks(session: Session) -> list[repairs.ListedBlock] | None:
    try:
        return repairs.blocks(session, Selection())
    except psycopg.Error:
        return None


def _prepare(session: Session, blocks: list[repairs.ListedBlock]) -> int:
    """Keeps the backup's old prices from being pushed, and adds the blocks that it lacks. Returns their number."""
    known = {(each.what, each.wipes) for each in repairs.blocks(session, Selection())}
    later = [each for each in blocks if (each.what, each.wipes) not in known]
    for each in later:
        repairs.block(session, each.what.selection, each.grounds, wipes=each.wipes)
    acts.perform(session, acts.Act("restore", common.operator()), Selection(), repairs.resync_restored)
    return len(later)
