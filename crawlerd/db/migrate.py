"""Applies the numbered migrations. An advisory lock lets only one node migrate at a time."""

import re
from collections import defaultdict
from importlib import import_module
from importlib.resources import files
from typing import NamedTuple

import psycopg

from crawlerd import __version__
from crawlerd.db import leadership
from crawlerd.db.database import Database, Session
from crawlerd.errors import CrawlerdError

_LOCK = 0x63726177_6C640001
_OLDEST_POSTGRES = 14
_STOP_FIRST = "To upgrade, stop every node, run `crawlerd backup`, and then run `crawlerd migrate`."
_PACKAGE = "crawlerd.migrations"
_FILE_NAME = re.compile(r"(\d{4}_\w+)\.(sql|py)")


class SchemaError(CrawlerdError):
    pass


class Migration(NamedTuple):
    version: int
    name: str
    """The name of its files, without the suffix."""
    suffixes: set[str]


def shipped() -> list[Migration]:
    """The migrations of this release, in order."""
    suffixes: defaultdict[str, set[str]] = defaultdict(set)
    for file in files(_PACKAGE).iterdir():
        if match := _FILE_NAME.fullmatch(file.name):
            suffixes[match[1]].add(match[2])
    return [Migration(int(name[:4]), name, suffixes[name]) for name in sorted(suffixes)]


def current_schema() -> str:
    """The SQL that creates the same tables as all the migrations together."""
    return _read("schema.sql")


def _read(file_name: str) -> str:
    return (files(_PACKAGE) / file_name).read_text("utf-8")


def pending(session: Session) -> list[Migration]:
    """The migrations that are not applied yet. Raises SchemaError if this release cannot use the database."""
    if session.info.server_version < _OLDEST_POSTGRES * 10000:
        raise SchemaError(f"crawlerd needs Postgres {_OLDEST_POSTGRES} or later")
    encoding = session.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        raise SchemaError(
            f"the database's encoding is {encoding}, and crawlerd needs UTF8. Make one with:"
            " CREATE DATABASE crawlerd ENCODING 'UTF8' TEMPLATE template0"
        )
    migrations = shipped()
    # The cache of to_regclass can miss a table that was created while this session waited for the lock.
    if not session.rows("SELECT 1 FROM pg_tables WHERE (schemaname, tablename) = ('crawlerd', 'migration')"):
        return migrations
    applied = session.rows("SELECT version, applied_by FROM crawlerd.migration ORDER BY 1")
    for row in applied:
        if row.version > migrations[-1].version:
            raise SchemaError(
                f"the database has schema version {row.version}, written by crawlerd {row.applied_by}; this is"
                f" crawlerd {__version__}, which knows only {migrations[-1].version}. Upgrade this node."
            )
    return [each for each in migrations if each.version not in {row.version for row in applied}]


def migrate(database: Database) -> list[str]:
    """Returns the names of the migrations that it applied."""
    with database.direct() as session:
        try:
            if not pending(session):
                return []
            lift_time_limits(session)
            with session.transaction():
                session.rows("SELECT pg_advisory_xact_lock(%(lock)s)", {"lock": _LOCK})
                if pending(session):
                    leadership.require_no_node(session, _STOP_FIRST)
                return apply_pending(session)
        except psycopg.errors.InsufficientPrivilege as error:
            raise SchemaError(
                f"{error.diag.message_primary}. Have an administrator run:"
                f' CREATE SCHEMA crawlerd AUTHORIZATION "{session.info.user}"'
            ) from None


def lift_time_limits(session: Session) -> None:
    """The usual limits are too short for a migration or a restore, and for Python's work between their statements."""
    session.patience = None
    session.execute(
        "SET statement_timeout = 0; SET idle_in_transaction_session_timeout = '5min'", prepare=False
    )
    session.execute("SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout'")


def require_current(database: Database) -> None:
    """For a command that only reads, and so must not migrate."""
    with database.direct() as session:
        left = pending(session)
    if left == shipped():
        raise SchemaError("this database has no tables of crawlerd. Check dbDsn, or run `crawlerd migrate`.")
    if left:
        raise SchemaError(f"the database has an older schema, and this command only reads. {_STOP_FIRST}")


def apply_pending(session: Session) -> list[str]:
    migrations = pending(session)
    # Even with IF NOT EXISTS, CREATE SCHEMA needs a right that the owner of a ready-made schema may lack.
    if not session.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'crawlerd'"):
        session.execute("CREATE SCHEMA crawlerd")
    is_empty = migrations == shipped()
    if is_empty:
        session.execute(current_schema(), prepare=False)  # This takes half the time of all the migrations.
    for each in migrations:
        if not is_empty:
            apply(session, each)
        # Release 1.1.0 refuses a newer schema only if `compatible` is false.
        session.execute("INSERT INTO crawlerd.migration VALUES (%s, false, %s)", (each.version, __version__))
    return [each.name for each in migrations]


def apply(session: Session, migration: Migration) -> None:
    if "sql" in migration.suffixes:
        session.execute(_read(f"{migration.name}.sql"), prepare=False)
    if "py" in migration.suffixes:
        import_module(f"{_PACKAGE}.{migration.name}").migrate(session)
