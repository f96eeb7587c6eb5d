"""The address guard, which keeps untrusted URLs from reaching private addresses (SSRF). No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from crawlerd.net.errors import PrivateAddress

Address = IPv4Address | IPv6Address

_PRIVATE_RANGES = tuple(
    ip_network(each)
    for each in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.0.0.0/24", "192.0.2.0/24", "192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24"),
        *("203.0.113.0/24", "224.0.0.0/4", "240.0.0.0/4"),
        *("::/96", "64:ff9b:1::/48", "100::/64", "2001::/32", "2001:db8::/32"),
        *("fc00::/7", "fe80::/10", "fec0::/10", "ff00::/8"),
    )
)
_NAT64 = ip_network("64:ff9b::/96")


def literal_address(host: str) -> Address | None:
    """Returns a URL's host as an IP address, or None if the host is a name."""
    if ":" not in host and not host[-1:].isdigit():
        return None
    try:
        return ip_address(host.strip("[]"))
    except ValueError:
        return None


def _destination(address: Address) -> Address:
    """Unwraps an IPv4 address from its NAT64, IPv4-mapped or 6to4 form. Other addresses stay as they are."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


@dataclass(frozen=True)
class HostList:
    """A set of host names, each with its subdomains, and of address ranges."""

    names: tuple[str, ...] = ()
    ranges: tuple[IPv4Network | IPv6Network, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[str]) -> "HostList":
        names, ranges = [], []
        for entry in entries:
            try:
                ranges.append(ip_network(entry, strict=False))
            except ValueError:
                names.append(entry.strip().lower().lstrip("*.").rstrip("."))
        return cls(tuple(names), tuple(ranges))

    def has_address(self, address: Address) -> bool:
        return any(_destination(address) in each for each in self.ranges)

    def has_host(self, host: str) -> bool:
        if self.ranges and (address := literal_address(host)):
            return self.has_address(address)
        name = host.lower().rstrip(".")
        return any(name == each or name.endswith(f".{each}") for each in self.names)


_PRIVATE = HostList(("localhost",), _PRIVATE_RANGES)


@dataclass(frozen=True)
class Guard:
    allow_all: bool = False
    allowed: HostList = HostList()

    def check(self, host: str, addresses: Iterable[Address] = ()) -> None:
        """Raises PrivateAddress if the host, or any address that it resolved to, is private and not allowed."""
        if self.allow_all or self.allowed.has_host(host):
            return
        private = [a for a in addresses if _PRIVATE.has_address(a) and not self.allowed.has_address(a)]
        if private or _PRIVATE.has_host(host):
            raise PrivateAddress(
                "the host is a private or reserved address", detail=" ".join(map(str, private))
            )


NO_GUARD = Guard(allow_all=True)
