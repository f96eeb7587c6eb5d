"""Commands that change stored state and leave the work to the daemon or the next `crawlerd sync`."""

import click

from crawlerd.cli import common
from crawlerd.db import migrate as migrations


@click.command(epilog=common.example("crawlerd migrate --config crawlerd.yaml"))
@common.config_option
def migrate(config: str | None) -> None:
    """Bring the database's schema up to date, then exit."""
    with common.open_database(common.load_settings(config), migrated=False) as database:
        applied = migrations.migrate(database)
    common.say(f"Applied {', '.join(applied)}." if applied else "The schema is up to date.")
