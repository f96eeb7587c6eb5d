"""Every setting: its default, its parser and its other names. docs/configuration.md explains them."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from ipaddress import ip_address
from typing import TypeVar

from crawlerd import __version__
from crawlerd.config import values as v

T = TypeVar("T")

PUBLIC_DEDI = "https://fabric.nfh.global/registry/dedi"
MIB = 1024 * 1024
_YEAR = 365 * 86400
_LOWEST_RATE = 0.001

_period = v.zero_is_default(v.number(0.1, _YEAR))
_size = v.zero_is_default(v.whole(1, 2**40))
_count = v.zero_is_default(v.whole(1))
_hosts = v.list_of(v.host_or_range)


def _rate_or_zero(value: object) -> float:
    rate = v.number(0, 100_000)(value)
    if 0 < rate < _LOWEST_RATE:
        raise ValueError(f"expected 0, or at least {_LOWEST_RATE}")
    return rate


@dataclass(frozen=True)
class ConfigKey:
    attribute: str
    parse: Callable[[object], object]
    hermes_variables: tuple[str, ...]
    secret: bool

    @property
    def name(self) -> str:
        first, *rest = self.attribute.split("_")
        return first + "".join(word.capitalize() for word in rest)

    @property
    def variable(self) -> str:
        return f"CRAWLERD_{self.attribute.upper()}"


def _key(default: T, parse: Callable[[object], object], *hermes: str, secret: bool = False) -> T:
    metadata = {"parse": parse, "hermes_variables": hermes, "secret": secret}
    return field(default=default, metadata=metadata, repr=not secret)


@dataclass(frozen=True)
class Settings:
    # The keys of the ONIX crawler.
    db_dsn: str = _key("", v.text, secret=True)
    discovery_push_url: str = _key("", v.url, secret=True)
    networks: tuple[str, ...] = _key((), v.list_of(v.text))
    static_index_urls: tuple[str, ...] = _key((), v.list_of(v.url))
    participant_id: str = _key("", v.text)
    bpp_uri: str = _key("", v.text)
    index_interval_seconds: float = _key(300, _period)
    catalog_interval_seconds: float = _key(30, _period)
    fetch_timeout_seconds: float = _key(30, _period)
    max_fetch_bytes: int = _key(10 * MIB, _size)
    max_decompressed_bytes: int = _key(20 * MIB, _size)
    max_push_bytes: int = _key(10 * MIB, _size)
    max_attempts: int = _key(0, _count)
    allow_private_hosts: bool = _key(False, v.exactly_true)
    park_sweep_interval_seconds: float = _key(900, _period)
    park_older_than_seconds: float = _key(0, _period)
    max_park_count: int = _key(0, _count)
    dedi_registry_url: str = _key("", v.base_url)

    # The rest of an ONIX adapter file.
    registry_id: str = _key("dediregistry", v.one_of("dediregistry", "registry"))
    registry_url: str = _key("", v.base_url)
    registry_timeout: float = _key(0, v.number(0.1, 3600))
    registry_retry_max: int = _key(0, v.whole(0, 100))
    registry_retry_wait_min: float = _key(1, v.duration)
    registry_retry_wait_max: float = _key(30, v.duration)
    registry_cache_ttl: float = _key(300, v.or_default(v.duration))
    registry_allowed_network_ids: tuple[str, ...] = _key((), v.list_of(v.text))
    http_addr: str = _key("127.0.0.1:8080", v.listen_address, "HTTP_ADDR")
    crawl_path: str = _key("/crawl/", v.path_prefix)
    auth_disabled: bool = _key(False, v.switch)
    log_level: str = _key(
        "info", v.or_default(v.one_of("debug", "info", "warning", "error", warn="warning")), "LOG_LEVEL"
    )
    log_format: str = _key("json", v.or_default(v.one_of("json", "text")), "LOG_FORMAT")

    # The node.
    roles: tuple[str, ...] = _key(("worker", "web"), v.list_of(v.one_of("worker", "web")))
    workers: int = _key(0, v.whole(0, 256))
    fetch_threads: int = _key(64, v.whole(1, 1024))
    pin_workers: bool = _key(True, v.switch)
    lease_seconds: float = _key(60, v.number(1, 3600))
    shutdown_grace_seconds: float = _key(10, v.number(0, 3600))
    max_worker_memory_bytes: int = _key(1024 * MIB, v.whole(MIB, 2**40))
    history_seconds: float = _key(7 * 86400, v.number(1, _YEAR))
    db_direct_dsn: str = _key("", v.text, secret=True)
    embedded_database: bool = _key(True, v.switch)
    api_key: str = _key("", v.text, "CRAWLD_API_KEY", "HTTP_API_KEY", secret=True)
    api_keys: tuple[str, ...] = _key((), v.named_keys, secret=True)

    # Catalog sync.
    hide_missing_after_seconds: float = _key(3600, v.number(0, _YEAR))
    max_stale_seconds: float = _key(0, v.number(0, _YEAR))
    refetch_index_seconds: float = _key(3600, _period)
    archive_seconds: float = _key(30 * 86400, v.number(0, 100 * _YEAR))
    max_takedown_percent: float = _key(20, v.number(0, 100))
    cross_catalog_offer_nodes: tuple[str, ...] = _key((), v.list_of(v.text))
    max_concurrent_pushes: int = _key(16, v.whole(1, 1024))
    max_pushes_per_second: float = _key(0, _rate_or_zero)
    discovery_refresh_seconds: float = _key(6, v.number(0, 600))
    discovery_validates: bool | None = _key(None, v.switch)
    catalog_schema: str = _key("", v.text)
    discovery_read_url: str = _key("", v.url, secret=True)
    audit_after_seconds: float = _key(600, v.number(0, _YEAR))
    audit_requests_per_minute: float = _key(30, v.number(0.1, 60_000))
    signing_key_id: str = _key("", v.text)
    signing_key: str = _key("", v.text, secret=True)

    # Outbound connections.
    proxy_url: str = _key("", v.proxy_url, secret=True)
    no_proxy: tuple[str, ...] = _key((), _hosts)
    ca_file: str = _key("", v.text)
    private_hosts: tuple[str, ...] = _key((), _hosts)
    web_private_hosts: tuple[str, ...] = _key((), _hosts)

    # Web crawl.
    web_user_agent: str = _key(f"crawlerd/{__version__}", v.text, "CRAWLER_USER_AGENT")
    web_concurrency: int = _key(10, v.whole(1, 1024), "CRAWLER_CONCURRENCY")
    web_per_host_delay: float = _key(0.25, v.duration, "CRAWLER_PER_HOST_DELAY")
    web_max_bytes: int = _key(10 * MIB, v.whole(1, 512 * MIB), "CRAWLER_MAX_BYTES")
    web_max_retries: int = _key(2, v.whole(0, 100), "CRAWLER_MAX_RETRIES")
    web_allow_private_hosts: bool = _key(False, v.switch, "CRAWLER_ALLOW_PRIVATE_HOSTS")
    web_ignore_robots: bool = _key(False, v.switch, "CRAWLER_RESPECT_ROBOTS_DISABLED")
    web_host_rate: float = _key(0, v.or_default(v.number(0.0001, 1_000_000)), "CRAWLER_HOST_RATE")
    web_host_burst: int = _key(2, v.or_default(v.whole(1)), "CRAWLER_HOST_BURST")
    web_browser: str = _key("", v.text)
    web_retention: float = _key(72 * 3600, v.duration)
    web_metadata_retention: float = _key(0, v.duration)
    web_body_store: str = _key("", v.body_store)

    given: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """The attributes that a flag, a variable or the file has set."""

    @property
    def syncs_catalogs(self) -> bool:
        return bool(self.discovery_push_url)

    @property
    def park_limit(self) -> int:
        """How many times a failing catalog is parked before it is abandoned. The default spans about 12 hours."""
        return self.max_park_count or max(1, int(43200 // self.park_sweep_interval_seconds))

    @property
    def listen(self) -> tuple[str, int]:
        host, _, port = self.http_addr.rpartition(":")
        return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


KEYS = [ConfigKey(each.name, **each.metadata) for each in fields(Settings) if each.metadata]
