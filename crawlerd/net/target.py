"""The parts of a URL. It is parsed once, so the address guard checks the same host that the client contacts."""

import re
from typing import NamedTuple

from ada_url import join_url, normalize_url

from crawlerd.net.errors import Forbidden

MAX_URL_BYTES = 8192
REDIRECTS = (301, 302, 303, 307, 308)

# Matches only what the WHATWG serialiser writes.
_PARTS = re.compile(r"(https?)://(?:([^/@]*)@)?((\[[^\]]+\]|[^/:]+)(?::([0-9]+))?)(/[^#]*)")


class RequestTarget(NamedTuple):
    scheme: str
    userinfo: str
    authority: str
    host: str
    port: int
    path: str
    """Includes the query."""

    @classmethod
    def parse(cls, url: str) -> "RequestTarget":
        try:
            serialised = normalize_url(url)
        except ValueError:
            raise Forbidden("not a valid URL") from None
        if len(serialised) > MAX_URL_BYTES:
            raise Forbidden(f"the URL is longer than {MAX_URL_BYTES} bytes")
        return cls.split(serialised)

    @classmethod
    def split(cls, serialised: str) -> "RequestTarget":
        """Like `parse`, but for a URL that is already normalised."""
        if not (parts := _PARTS.match(serialised)):
            raise Forbidden("not an http or https URL")
        scheme, userinfo, authority, host, port, path = parts.groups("")
        return cls(scheme, userinfo, authority, host, int(port or (443 if scheme == "https" else 80)), path)

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"


def escape_header_bytes(reference: str) -> str:
    """Percent-encodes the non-ASCII bytes of a URL from a header, without guessing their charset."""
    return re.sub("[\x80-\xff]", lambda byte: f"%{ord(byte[0]):02X}", reference.strip(" \t"))


def redirect_url(url: str, location: str) -> str:
    """Returns where a Location header leads."""
    try:
        return join_url(url, escape_header_bytes(location))
    except ValueError:
        raise Forbidden("the redirect does not name a valid URL") from None
