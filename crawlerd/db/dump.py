"""Writes and reads a backup of the schema `crawlerd`, with pg_dump and pg_restore."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import IO, BinaryIO

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from crawlerd.db.binaries import find_binaries
from crawlerd.db.database import Database, Session
from crawlerd.db.sql import Statements
from crawlerd.errors import CrawlerdError

SQL = Statements(__file__)

# With --schema, pg_restore leaves out CREATE SCHEMA, which a role that owns only the schema may not run.
_AS_SQL = ("--schema=crawlerd", "--no-owner", "--no-privileges", "--no-tablespaces")


def write(database: Database, file: BinaryIO) -> None:
    with database.direct() as session:
        major = session.info.server_version // 10000
    parts = conninfo_to_dict(database.dsn.direct or database.dsn.main)
    # Other users can read a command line, so the password goes in the environment.
    password = {"PGPASSWORD": str(parts.pop("password"))} if "password" in parts else {}
    arguments = ("--schema=crawlerd", "--format=custom", f"--dbname={make_conninfo('', **parts)}")
    with _running("pg_dump", major, *arguments, **password) as dump:
        while chunk := dump.read(2**20):
            file.write(chunk)


def check(session: Session, path: str) -> None:
    """Reads the whole file, and raises unless it is a backup of crawlerd."""
    with _as_sql(session, path) as lines:
        found = sum(line.startswith(b"COPY crawlerd.migration ") for line in lines)
    if not found:
        raise CrawlerdError(f"{path} is not a backup of crawlerd: it lacks the table crawlerd.migration")


def load(session: Session, path: str) -> None:
    """Replaces all that the schema holds. It runs in the caller's transaction, which pg_restore itself cannot do."""
    for row in session.rows(SQL["clear"]):
        session.execute(row.statement, prepare=False)
    with _as_sql(session, path) as lines:
        statements: list[bytes] = []
        for line in lines:
            if line.startswith(b"COPY crawlerd."):
                session.execute(b"".join(statements), prepare=False)
                statements.clear()
                with session.cursor().copy(line) as copy:
                    for row in takewhile(lambda each: each != b"\\.\n", lines):
                        copy.write(row)
            # Backslashes are for psql, and a newer pg_restore names a timeout that an older server lacks.
            elif not line.startswith((b"\\", b"SET transaction_timeout")):
                statements.append(line)
    session.execute(b"".join(statements), prepare=False)
    session.execute("RESET search_path")


@contextmanager
def _as_sql(session: Session, path: str) -> Iterator[IO[bytes]]:
    major = session.info.server_version // 10000
    with _running("pg_restore", major, *_AS_SQL, "--file=-", "--", path) as lines:
        yield lines


@contextmanager
def _running(program: str, major: int, *arguments: str, **environment: str) -> Iterator[IO[bytes]]:
    """Yields the program's output, and raises afterwards if it failed."""
    command = [str(find_binaries(major, program) / program), *arguments]
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, env=os.environ | environment
        ) as run:
            assert run.stdout
            yield run.stdout
        if run.returncode:
            errors.seek(0)
            raise CrawlerdError(errors.read(2000).decode(errors="replace").strip() or f"{program} failed")
