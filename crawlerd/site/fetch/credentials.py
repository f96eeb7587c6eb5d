"""Headers and cookies that the user supplies. They go to the seeds' origins and nowhere else."""

import logging
import re
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from crawlerd.config.settings import MIB
from crawlerd.errors import ConfigError
from crawlerd.net.target import RequestTarget
from crawlerd.saved_files import read_saved

log = logging.getLogger(__name__)

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_EXPIRY = re.compile(r"(-?[0-9]{1,19}(\.[0-9]*)?)?")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")


class Cookie(NamedTuple):
    domain: str
    subdomains: bool
    path: str
    secure: bool
    expires: float
    """A Unix time, or 0 for none."""
    name: str
    value: str

    def __repr__(self) -> str:
        return f"Cookie({self.name} for {self.domain})"

    def is_for(self, target: RequestTarget) -> bool:
        path = target.path.partition("?")[0]
        return (
            (target.host == self.domain or (self.subdomains and target.host.endswith(f".{self.domain}")))
            and f"{path}/".startswith(f"{self.path.rstrip('/')}/")
            and (target.scheme == "https" or not self.secure)
            and not 0 < self.expires < time.time()
        )


def read_cookies(path: str | Path) -> list[Cookie]:
    """Reads a cookies.txt file (the Netscape format that browsers' extensions, curl and wget write)."""
    cookies, problems = [], []
    for number, raw_line in enumerate(read_saved(path, 10 * MIB).splitlines(), 1):
        line = raw_line.strip().removeprefix("#HttpOnly_")
        if not line or line.startswith("#"):
            continue
        if cookie := _cookie_of(line):
            cookies.append(cookie)
        else:
            problems.append(f"{path} line {number}: expected the seven fields of cookies.txt, in ASCII")
    if problems and not cookies:
        raise ConfigError(problems[:10])
    for problem in problems[:10]:
        log.warning("%s; it is left out", problem)
    return cookies


def _cookie_of(line: str) -> Cookie | None:
    fields = line.split("\t") if "\t" in line else line.split(None, 6)
    if len(fields) == 6:  # an empty value leaves no last field
        fields.append("")
    if len(fields) != 7:
        return None
    domain, subdomains, path, secure, expires, name, value = (each.strip() for each in fields)
    if not {subdomains.upper(), secure.upper()} <= {"TRUE", "FALSE"}:
        return None
    if not _EXPIRY.fullmatch(expires) or not _HEADER_VALUE.fullmatch(name + value):
        return None
    host = re.sub(":[0-9]+$", "", domain.lower().lstrip("."))
    has_subdomains, is_secure = subdomains.upper() == "TRUE", secure.upper() == "TRUE"
    return Cookie(host, has_subdomains, path, is_secure, float(expires or 0), name, value)


def header_problems(headers: Mapping[str, str]) -> list[str]:
    """Returns a message for each bad header. It gives the position only, since name and value may be secret."""
    return [
        f"header {number}: expected a name and one line of ASCII, and none of {', '.join(_RESERVED_HEADERS)}"
        for number, (name, value) in enumerate(headers.items(), 1)
        if not _HEADER_NAME.fullmatch(name)
        or not _HEADER_VALUE.fullmatch(value)
        or name.lower() in _RESERVED_HEADERS
    ]


@dataclass(frozen=True)
class Credentials:
    origins: Collection[str]
    headers: Mapping[str, str] = field(repr=False)
    cookies: Sequence[Cookie]

    @property
    def has_cookies(self) -> bool:
        return bool(self.cookies) or "cookie" in map(str.lower, self.headers)

    def headers_for(self, target: RequestTarget) -> dict[str, str]:
        if target.origin not in self.origins:
            return {}
        headers = {name.title(): value for name, value in self.headers.items()}
        pairs = [f"{each.name}={each.value}" for each in self.cookies if each.is_for(target)]
        if pairs:
            headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), *pairs)))
        return headers
