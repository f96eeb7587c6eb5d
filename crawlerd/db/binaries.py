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


def _usual_folders(program: str) -> list[Path]:
    """Returns this virtualenv's folder, then those on PATH, then the system's with the newest first."""
    folders = [Path(sys.prefix, "postgres", "bin")]
    for name in (program, "postgres"):
        if found := shutil.which(name):
            folders.append(Path(found).resolve().parent)
    installed = [folder for pattern in _USUAL_PLACES for folder in Path("/").glob(pattern)]
    return folders + sorted(installed, key=_major, reverse=True)


def find_binaries(major: int | None = None, program: str = "initdb") -> Path:
    """Returns the folder that holds `program` and its companions, of version `major` if that is installed."""
    chosen = os.environ.get("CRAWLERD_POSTGRES_BIN")
    folders = [Path(chosen)] if chosen else _usual_folders(program)
    usable = [
        folder for folder in folders if _major(folder) >= OLDEST and os.access(folder / program, os.X_OK)
    ]
    if not usable and program != "initdb":
        raise CrawlerdError(
            f"{program} was not found; install it (Debian and Ubuntu: sudo apt-get install postgresql-client)"
        )
    if not usable:
        raise CrawlerdError(
            f"the embedded database needs the programs of Postgres {OLDEST} or later, and none were found"
            f"{f' in {chosen}' if chosen else ''}. Install them (Debian and Ubuntu: sudo apt-get install postgresql),"
            " name their folder in CRAWLERD_POSTGRES_BIN, or set DATABASE_URL to a server of your own."
        )
    return next((folder for folder in usable if _major(folder) == major), usable[0])
