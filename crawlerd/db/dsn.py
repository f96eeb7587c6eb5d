"""Connection strings. One that could be misread is refused, because a part of its password would be shown."""

import re
from dataclasses import dataclass, field

import psycopg
from psycopg.conninfo import conninfo_to_dict

from crawlerd.errors import ConfigError

# As libpq reads a URI: the credentials end at the first @, unless a / comes before it.
_URI = re.compile(r"postgres(?:ql)?://(?:[^@/]*@)?(?P<location>[^?]*)")
_PORTS = re.compile(r"[0-9, ]*")


@dataclass(frozen=True)
class Dsn:
    """Where the database is. `direct` goes round a transaction pooler, for LISTEN and the leader lock."""

    main: str = field(repr=False)
    direct: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        for key, dsn in (("dbDsn", self.main), ("dbDirectDsn", self.direct)):
            if not _is_well_formed(dsn):
                example = "postgres://user:password@host:5432/name"
                advice = "percent-encode the password and the names: @ as %40, / as %2F, % as %25"
                raise ConfigError([f"{key}: not a Postgres connection string such as {example} ({advice})"])

    def __str__(self) -> str:
        parts = conninfo_to_dict(self.main)
        return " ".join(f"{key}={parts[key]}" for key in ("host", "port", "dbname", "user") if key in parts)


def _is_well_formed(dsn: str) -> bool:
    try:
        parts = conninfo_to_dict(dsn)
    except (psycopg.Error, UnicodeError):  # their messages quote the text, password and all
        return False
    uri = _URI.match(dsn)
    if uri and "@" in uri["location"]:
        return False
    return bool(_PORTS.fullmatch(str(parts.get("port", ""))))
