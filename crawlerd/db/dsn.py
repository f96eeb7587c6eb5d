"""Connection strings. One that could be misread is refused, because a part of its password would be shown."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from urllib.parse import unquote, unquote_plus

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from crawlerd.errors import ConfigError
from crawlerd.saved_files import read_saved

# As libpq reads a URI: the credentials end at the first @, unless a / comes before it.
_URI = re.compile(r"postgres(?:ql)?://(?:[^@/]*@)?(?P<location>[^?]*)")
_PORTS = re.compile(r"[0-9, ]*")


_PAIR = re.compile(r"\s*([\w.]+)\s*=\s*('(?:\\.|[^'\\])*'|(?:\\.|[^\s\\])*)\s*")
_SETTING = re.compile(r"\s*[\w.]+\s*=[^@]*")
_LIBPQ_KEYS = {"ssl", "requiressl", *(each.keyword.decode() for each in psycopg.pq.Conninfo.get_defaults())}
_PGX_KEY = re.compile(
    r"pool_\w+|(statement|description)_cache_\w+|default_query_exec_mode|prefer_simple_protocol|min_read_buffer_size"
)
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


@dataclass(frozen=True)
class Dsn:
    """Where the database is. `direct` goes round a transaction pooler, for LISTEN and the leader lock.

    Both may be written for Go's driver pgx, and are kept in the form that libpq takes.
    """

    main: str = field(repr=False)
    direct: str = field(default="", repr=False)
    ca_file: str = ""

    def __post_init__(self) -> None:
        for name, key in (("main", "dbDsn"), ("direct", "dbDirectDsn")):
            dsn, settings = _without_pgx_keys(getattr(self, name))
            if not _is_well_formed(dsn):
                example = "postgres://user:password@host:5432/name"
                advice = "percent-encode the password and the names: @ as %40, / as %2F, % as %25"
                raise ConfigError([f"{key}: not a Postgres connection string such as {example} ({advice})"])
            is_pooler = name == "main" and self.direct  # A pooler refuses settings.
            parts = conninfo_to_dict(dsn)
            extra = _trust(parts, self.ca_file) | _options(parts, {} if is_pooler else settings)
            object.__setattr__(self, name, make_conninfo(dsn, **extra) if dsn and extra else dsn)

    def __str__(self) -> str:
        parts = conninfo_to_dict(self.main)
        return " ".join(f"{key}={parts[key]}" for key in ("host", "port", "dbname", "user") if key in parts)


def _without_pgx_keys(dsn: str) -> tuple[str, dict[str, str]]:
    """Returns the DSN with only libpq's keys, and the server's settings that pgx would have made of the others."""
    if uri := _URI.match(dsn):
        pairs = [(each, *each.partition("=")[::2]) for each in dsn[uri.end() + 1 :].split("&") if each]
        pairs = [(text, unquote(key), unquote_plus(value)) for text, key, value in pairs]
        start, separator = f"{uri[0]}?", "&"
    else:
        pairs = [(each[0], each[1], re.sub(r"^'|'$|\\(.)", r"\1", each[2])) for each in _PAIR.finditer(dsn)]
        start, separator = "", " "
    others = {key: value for _, key, value in pairs if key not in _LIBPQ_KEYS}
    # An odd key may be a piece of a password. It is left in, so that the DSN is refused and the piece never shown.
    is_odd = any(key in others and not _SETTING.fullmatch(text) for text, key, _ in pairs)
    if not others or is_odd or (not uri and _PAIR.sub("", dsn)):
        return dsn, {}
    kept = separator.join(text for text, key, _ in pairs if key not in others)
    return (start + kept).removesuffix("?"), {
        key: value for key, value in others.items() if not _PGX_KEY.fullmatch(key)
    }


def _options(parts: Mapping[str, object], settings: Mapping[str, str]) -> dict[str, str]:
    options = ["-c" + re.sub(r"([\s\\])", r"\\\1", f"{key}={value}") for key, value in settings.items()]
    return {"options": " ".join([str(parts.get("options", "")), *options]).strip()} if options else {}


def _trust(parts: Mapping[str, object], ca_file: str) -> dict[str, str]:
    """Like pgx, trusts the system's authorities unless others are named. psycopg's own OpenSSL cannot find them."""
    mode, root = (parts.get(key) or os.environ.get(f"PG{key.upper()}") for key in ("sslmode", "sslrootcert"))
    has_own_root = root or os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))  # noqa: PTH110, PTH111
    if root == "system" or (mode in ("verify-ca", "verify-full") and not has_own_root):
        return {"sslmode": str(mode or "verify-full"), "sslrootcert": _bundle(ca_file)}
    return {}


@cache
def _bundle(ca_file: str) -> str:
    """libpq reads only one file, so the system's authorities and `ca_file` are joined in one that is in memory."""
    known = (ssl.get_default_verify_paths().cafile, *_SYSTEM_BUNDLES)
    system = next((Path(each).read_bytes() for each in known if each and Path(each).exists()), b"")
    descriptor = os.memfd_create("authorities")
    os.write(descriptor, system + b"\n" + (read_saved(ca_file, 2**24).encode() if ca_file else b""))
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def _is_well_formed(dsn: str) -> bool:
    try:
        parts = conninfo_to_dict(dsn)
    except (psycopg.Error, UnicodeError):  # their messages quote the text, password and all
        return False
    uri = _URI.match(dsn)
    if uri and "@" in uri["location"]:
        return False
    return bool(_PORTS.fullmatch(str(parts.get("port", ""))))
