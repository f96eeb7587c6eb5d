"""The cookies that sites set during a run (RFC 6265, sections 5.2 to 5.4). No I/O."""

import re
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from cachetools import LRUCache

from crawlerd.net.dates import http_date
from crawlerd.net.target import RequestTarget
from crawlerd.site.fetch.credentials import Cookie
from crawlerd.site.formats.urls import registrable_domain

_MAX_COOKIE_BYTES = 4096
_MAX_SITE_BYTES = 7000
"""Common servers refuse a Cookie header of 8 kB."""
_MAX_SITES = 5000
_EXPIRED = 1.0
_SECONDS = re.compile("-?[0-9]{1,15}")


class Kept(NamedTuple):
    origin: str
    """Set if the request carried the user's credentials. The cookie is then sent to this origin only."""
    cookie: Cookie

    @property
    def identity(self) -> tuple[str, str, str, str]:
        return self.origin, self.cookie.domain, self.cookie.path, self.cookie.name


def parse_set_cookie(header: str, target: RequestTarget, now: float) -> Cookie | None:
    """Returns None for a cookie that a browser would ignore."""
    pair, *rest = header.split(";")
    name, equals, value = (part.strip(" \t") for part in pair.partition("="))
    if not (name and equals) or len(pair) > _MAX_COOKIE_BYTES:
        return None
    attributes = _attributes(rest)
    domain = attributes.get("domain", "").lower().lstrip(".")
    if domain and not _may_set_for(target.host, domain):
        return None
    path = attributes.get("path", "")
    if not path.startswith("/"):
        path = target.path.partition("?")[0].rpartition("/")[0] or "/"
    expires = _expiry(attributes, now)
    return Cookie(
        domain or target.host, bool(domain), path[:1024], "secure" in attributes, expires, name, value
    )


def _attributes(parts: list[str]) -> dict[str, str]:
    attributes = {}
    for part in parts:
        key, _, text = part.partition("=")
        attributes[key.strip().lower()] = text.strip()
    return attributes


def _may_set_for(host: str, domain: str) -> bool:
    return f".{host}".endswith(f".{domain}") and registrable_domain(domain) == registrable_domain(host)


def _expiry(attributes: dict[str, str], now: float) -> float:
    if _SECONDS.fullmatch(age := attributes.get("max-age", "")):
        return now + int(age) if int(age) > 0 else _EXPIRED
    moment = http_date(attributes.get("expires", ""))
    return max(_EXPIRED, moment.timestamp()) if moment else 0


def with_cookies(headers: dict[str, str], cookies: list[Cookie]) -> dict[str, str]:
    """Adds a site's cookies to a request's headers. They replace the user's cookies of the same name."""
    if not cookies:
        return headers
    replaced = {each.name for each in cookies}
    given = [pair.strip() for pair in headers.get("Cookie", "").split(";")]
    pairs = [pair for pair in given if pair and pair.partition("=")[0] not in replaced]
    pairs += [f"{each.name}={each.value}" for each in cookies]
    return headers | {"Cookie": "; ".join(pairs)}


class CookieJars:
    """One run's cookies, site by site. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sites: LRUCache[str, list[Kept]] = LRUCache(_MAX_SITES)

    def of_site(self, site: str) -> list[Kept]:
        with self._lock:
            return self._sites.get(site, [])

    def restore(self, site: str, cookies: list[Kept]) -> None:
        with self._lock:
            self._sites[site] = cookies

    def to_send(self, target: RequestTarget, *, private: bool) -> list[Cookie]:
        origin = target.origin if private else ""
        jar = self.of_site(registrable_domain(target.host))
        cookies = [each.cookie for each in jar if each.origin == origin and each.cookie.is_for(target)]
        return sorted(cookies, key=lambda cookie: -len(cookie.path))

    def receive(self, target: RequestTarget, headers: Iterable[str], *, private: bool) -> None:
        """Takes a reply's Set-Cookie values. A full jar drops the cookie that was set longest ago."""
        site, now = registrable_domain(target.host), time.time()
        for header in headers:
            if cookie := parse_set_cookie(header, target, now):
                with self._lock:
                    new = Kept(target.origin if private else "", cookie)
                    self._sites[site] = _add_to_jar(self._sites.get(site, []), new, now)


def _add_to_jar(jar: list[Kept], new: Kept, now: float) -> list[Kept]:
    jar = [each for each in jar if each.identity != new.identity]
    if not 0 < new.cookie.expires <= now:
        jar.append(new)
    while sum(len(each.cookie.name) + len(each.cookie.value) + 20 for each in jar) > _MAX_SITE_BYTES:
        del jar[0]
    return jar
