"""Finds the machine's own Postgres server programs. The `run` script uses this before anything is installed."""

import os
import re
import shutil
import sys
from pathlib import Path

from crawlerd.errors import CrawlerdError

OLDEST = 14
_USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/libexec/postgresql*",
    "opt/homebrew/opt/postgresql@*/bin",
    "usr/local/opt/postgresql@*/bin",
    "usr/local/pgsql/bin",
)


def _major(folder: Path) -> int:
    """The version in the folder's name; one without a version is taken to be new enough."""
    found = re.search(r"(?:postgresql[/@]?|pgsql-)([0-9]+)", str(folder))
    return int(found[1]) if found else OLDEST


def find_binaries(major: int | None = None) -> Path:
    """The folder that holds `initdb`, `pg_ctl` and `postgres`, of version `major` if that is installed."""
    if chosen := os.environ.get("CRAWLERD_POSTGRES_BIN"):
        folders = [Path(chosen)]
    else:
        folders = [Path(sys.prefix, "postgres", "bin")]
        folders += [
            Path(found).resolve().parent for name in ("initdb", "postgres") if (found := shutil.which(name))
        ]
        folders += sorted((each for place in _USUAL_PLACES for each in Path("/").glob(place)), key=_major)[
            ::-1
        ]
    usable = [
        folder
        for folder in folders
        if _major(folder) >= OLDEST
        and all(os.access(folder / name, os.X_OK) for name in ("initdb", "pg_ctl"))
    ]
    if not usable:
        raise CrawlerdError(
            f"the embedded database needs the programs of Postgres {OLDEST} or later, and none were found"
            f"{f' in {chosen}' if chosen else ''}. Install them (Debian and Ubuntu: sudo apt-get install postgresql),"
            " name their folder in CRAWLERD_POSTGRES_BIN, or set DATABASE_URL to a server of your own."
        )
    return next((folder for folder in usable if _major(folder) == major), usable[0])
