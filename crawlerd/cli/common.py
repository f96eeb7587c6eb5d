"""What the commands share: options, settings, the database, and plain output."""

import getpass
import json
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import click

from crawlerd import logs
from crawlerd.config.load import load
from crawlerd.config.settings import Settings
from crawlerd.errors import ConfigError
from crawlerd.text import printable

if TYPE_CHECKING:
    from crawlerd.db.database import Database

log = logging.getLogger("crawlerd")

_DATABASE_WAIT_SECONDS = 30
_held_warnings: list[str] = []


def given_text(value: str) -> str:
    """Refuses an empty id, which an unset shell variable gives, so that it cannot select every catalog."""
    if not value.strip() or value != value.encode(errors="replace").decode():
        raise click.BadParameter("expected UTF-8 text that is not empty")
    return value


config_option = click.option(
    "--config",
    metavar="FILE",
    type=click.Path(),
    envvar="CRAWLERD_CONFIG",
    help="The YAML file, in either ONIX layout.",
)
workers_option = click.option(
    "--workers",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Fetcher processes. Default: one per core, up to 8.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def example(*commands: str) -> str:
    return "\b\nExample:\n" + "\n".join(f"  {command}" for command in commands)


def load_settings(
    config: str | None, *, daemon: bool = False, catalogs: bool = False, **flags: object
) -> Settings:
    """Loads settings and sets up logging: to stdout for the daemon, or else to stderr and by default as text."""
    settings, warnings = load(config, os.environ, **flags)
    if not daemon and not {"LOG_FORMAT", "CRAWLERD_LOG_FORMAT"} & os.environ.keys():
        settings = replace(settings, log_format="text")
    logs.configure(settings.log_level, settings.log_format, sys.stdout if daemon else sys.stderr)
    if catalogs and not settings.syncs_catalogs:
        raise ConfigError(
            [*warnings, "discoveryPushUrl: required for catalog sync; give it in the file named by --config"]
        )
    if settings.catalog_schema:
        from crawlerd.catalog.schema_file import load_schema

        load_schema(settings.catalog_schema)  # A bad file must stop the command, and not each of its workers.
    # The first log line should name the database, so warnings wait for that line or for the command's end.
    _held_warnings.extend(warnings)
    click.get_current_context().call_on_close(_release_warnings)
    return settings


def _release_warnings() -> None:
    while _held_warnings:
        log.warning("%s", _held_warnings.pop(0))


def quieten(settings: Settings) -> None:
    """Logs only errors, for a command whose summary repeats its log."""
    if settings.log_level != "debug":
        log.setLevel(logging.ERROR)
        log.getChild("db").setLevel(logging.WARNING)  # No summary repeats the failures of the database.


@contextmanager
def open_database(
    settings: Settings, use: Literal["read", "write", "as it is"] = "write"
) -> Iterator["Database"]:
    """To write, it migrates and stores the retentions. To read, it migrates only the embedded database."""
    from crawlerd import process
    from crawlerd.db import checkup, embedded, migrate, retention
    from crawlerd.db.database import Database, Dsn

    with ExitStack() as stack:
        if settings.db_dsn:
            dsn = Dsn(settings.db_dsn, settings.db_direct_dsn, settings.ca_file)
            log.info("database: %s", dsn)
        else:
            log.info("database: embedded, in %s", folder := embedded.default_folder())
            dsn = Dsn(stack.enter_context(embedded.Cluster(folder).running()))
        _release_warnings()
        database = stack.enter_context(Database(dsn, patience=300))
        database.wait_until_ready(_DATABASE_WAIT_SECONDS)
        if settings.db_dsn:
            checkup.require_own_sessions(database)
        if use == "read" and settings.db_dsn:
            migrate.require_current(database)
        elif use != "as it is":
            with process.extending_start_timeout():
                for name in migrate.migrate(database):
                    log.debug("applied %s", name)
        if use == "write":
            with database.direct() as session:
                retention.store(session, settings)
        yield database


def with_stored_retentions(settings: Settings, database: "Database") -> Settings:
    from crawlerd.db import retention

    with database.direct() as session:  # The pool would start a thread, and the caller may fork.
        return retention.in_force(session, settings)


def say(line: str = "", *, err: bool = False) -> None:
    click.echo(printable(line), err=err)


def print_json(value: object, *, err: bool = False) -> None:
    click.echo(json.dumps(value, indent=2), err=err)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def say_takedowns_wait(count: int, *, err: bool = False) -> None:
    if count:
        say(
            f"The brake holds {counted(count, 'takedown')}; `crawlerd approve` lists what waits and why.",
            err=err,
        )


def operator() -> str:
    """Who runs this command, as the journal records it."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
