"""How a crawler behaves, and the limits of one run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any, Self

from crawlerd import __version__
from crawlerd.config.settings import MIB, Settings
from crawlerd.errors import ConfigError
from crawlerd.net.client import Client, Egress
from crawlerd.net.errors import Forbidden
from crawlerd.net.guard import Guard, HostList
from crawlerd.net.sockets import system_resolver
from crawlerd.net.target import RequestTarget
from crawlerd.site.formats.media import DEFAULT_CONTENT_TYPES, parse_content_type


@dataclass(frozen=True, kw_only=True)
class Config:
    """Times are in seconds. Raises one ConfigError that names every bad value."""

    user_agent: str = f"crawlerd/{__version__}"
    """The part before `/` is the name that robots.txt is read for."""
    concurrency: int = 10
    per_host_delay: float = 0.25
    """The least time between two requests to one site."""
    host_rate: float = 0
    """If above 0, a further limit for each site in requests a second, with bursts of `host_burst`."""
    host_burst: int = 2
    fetch_timeout: float = 20
    """The time limit of one attempt, including its body."""
    max_retries: int = 2
    max_redirects: int = 5
    max_response_bytes: int = 10 * MIB
    max_links: int = 500
    respect_robots: bool = True
    robots_ttl: float = 3600
    skip_noindex: bool = False
    """Leaves out pages marked noindex or noai. Their links are still followed."""
    content_types: Sequence[str] = DEFAULT_CONTENT_TYPES
    denied_hosts: Sequence[str] = ()
    """Hosts that are never contacted, nor are their subdomains."""
    link_filter: Callable[[str], bool] | None = None
    allow_private_hosts: bool = False
    private_hosts: Sequence[str] = ()
    """Private names and ranges to allow while the address guard refuses all other private addresses."""
    proxy_url: str = field(default="", repr=False)
    no_proxy: Sequence[str] = ()
    ca_file: str = ""
    browser: str = ""
    """The program that renders pages; the system's Chromium if empty."""
    retention: float = 72 * 3600
    """How long a store keeps bodies; 0 never stores them."""
    keep_body: bool = True
    """Whether the documents that a crawl yields carry their bodies."""
    max_pages: int = 500
    max_duration: float = 600

    def __post_init__(self) -> None:
        if problems := list(self._problems()):
            raise ConfigError(problems)

    @classmethod
    def screen(cls, **changes: Any) -> Self:
        """A preset for a quick look at a site: 5 pages of 512 KiB in 2 minutes, with no bodies stored."""
        preset = cls(max_response_bytes=512 * 1024, retention=0, max_pages=5, max_duration=120, concurrency=2)
        return replace(preset, **changes)

    @property
    def agent_name(self) -> str:
        """The name that pages' directives, such as `X-Robots-Tag: name: noindex`, are read for."""
        return self.user_agent.partition("/")[0].strip().lower()

    def allows_host(self, host: str) -> bool:
        """Checks the name only. The host's addresses are checked when a connection is made."""
        try:
            host_policy(self).check(RequestTarget.parse(f"http://{host}/").host)
        except Forbidden:
            return False
        return True

    def allows_content_type(self, content_type: str) -> bool:
        media_type = parse_content_type(content_type)[0]
        return not self._content_types.isdisjoint((media_type, f"{media_type.partition('/')[0]}/*", "*/*"))

    def http_client(self, resolver: Callable[[str], Sequence[str]] = system_resolver) -> Client:
        """Returns a client with this config's address guard and proxy. `resolver` gives a name's addresses."""
        return Client(
            host_policy(self).guard, Egress(self.proxy_url, tuple(self.no_proxy), self.ca_file), resolver
        )

    @cached_property
    def _content_types(self) -> frozenset[str]:
        return frozenset(each.partition(";")[0].strip().lower() for each in self.content_types) - {""}

    def _problems(self) -> Iterator[str]:
        agent = self.user_agent
        if not (isinstance(agent, str) and agent.strip() and agent.isascii() and agent.isprintable()):
            yield "user_agent: expected one line of ASCII text"
        yield from self._number_problems()
        for name in ("content_types", "denied_hosts", "private_hosts", "no_proxy"):
            if isinstance(getattr(self, name), str):
                yield f"{name}: expected a list of strings, not one string"
        if self.proxy_url and not self.proxy_url.lower().startswith("http://"):
            yield "proxy_url: expected an http:// URL"

    def _number_problems(self) -> Iterator[str]:
        for name in ("concurrency", "host_burst", "max_response_bytes", "max_links"):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                yield f"{name}: expected a whole number of 1 or more, got {value!r}"
        for name in (
            "per_host_delay",
            "host_rate",
            "max_retries",
            "max_redirects",
            "robots_ttl",
            "retention",
        ):
            if not isinstance(value := getattr(self, name), int | float) or not value >= 0:
                yield f"{name}: expected a number of 0 or more, got {value!r}"
        for name in ("fetch_timeout", "max_pages", "max_duration"):
            if not isinstance(value := getattr(self, name), int | float) or not value > 0:
                yield f"{name}: expected a number above 0, got {value!r}"


@dataclass(frozen=True)
class HostPolicy:
    """Which hosts a crawler may contact."""

    guard: Guard
    denied: HostList

    def check(self, host: str) -> None:
        """Raises Forbidden for a host that is refused by its name alone, before any DNS lookup."""
        if self.denied.has_host(host):
            raise Forbidden("the host is on the deny list")
        self.guard.check(host)


def host_policy(config: Config) -> HostPolicy:
    guard = Guard(config.allow_private_hosts, HostList.of(config.private_hosts))
    return HostPolicy(guard, HostList.of(config.denied_hosts))


def config_from(settings: Settings) -> Config:
    return Config(
        user_agent=settings.web_user_agent,
        concurrency=settings.web_concurrency,
        per_host_delay=settings.web_per_host_delay,
        host_rate=settings.web_host_rate,
        host_burst=settings.web_host_burst,
        max_retries=settings.web_max_retries,
        max_response_bytes=settings.web_max_bytes,
        respect_robots=not settings.web_ignore_robots,
        allow_private_hosts=settings.web_allow_private_hosts,
        private_hosts=settings.web_private_hosts,
        proxy_url=settings.proxy_url,
        no_proxy=settings.no_proxy,
        ca_file=settings.ca_file,
        browser=settings.web_browser,
        retention=settings.web_retention,
    )


@dataclass(frozen=True, kw_only=True)
class Budget:
    """0 takes `pages` and `duration` from the Config and leaves the others unlimited; below 0 is no limit."""

    pages: int = 0
    bytes: int = 0
    duration: float = 0
    host_pages: int = 0
    errors: int = 0
    """Failures in a row after which a host is abandoned."""

    @property
    def limits_pages(self) -> bool:
        return self.pages > 0 or self.host_pages > 0


class Depth(Enum):
    SCREEN = (0, 5)
    STANDARD = (2, 60)
    DEEP = (4, 300)

    def __init__(self, hops: int, suggested_pages: int) -> None:
        self.hops = hops
        self.suggested_pages = suggested_pages
        """A page budget that suits this depth. crawlerd does not apply it."""

    def __str__(self) -> str:
        return self.name.lower()

    @classmethod
    def parse(cls, text: str) -> "Depth":
        """Reads a name in any case, or a level's number (`0`, `1`, `2`). Blank text gives STANDARD."""
        for level, depth in enumerate(cls):
            if (text.strip().lower() or "standard") in (str(depth), str(level)):
                return depth
        raise ValueError("expected screen, standard or deep")
