"""Support for a reverse proxy: detects forwarded requests, and finds the public host and path prefix."""

import re
from contextvars import ContextVar

from falcon import Request, Response

from .replies import Refusal

_PROXY_HEADERS = ("FORWARDED", "X-FORWARDED-", "X-REAL-IP", "VIA")
_PREFIX = re.compile(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]{0,63}){0,8}")
_prefix = ContextVar("prefix", default="")


def is_forwarded(req: Request) -> bool:
    """Whether a proxy sent the request. By default nginx adds no header but uses HTTP/1.0, unlike browsers and curl."""
    if req.env["SERVER_PROTOCOL"] == "HTTP/1.0":
        return True
    return any(name.startswith(_PROXY_HEADERS) for name in req.headers)


def public_host(req: Request) -> str | None:
    """Returns the host and port that the client asked for."""
    if hosts := req.get_header("X-Forwarded-Host"):
        return hosts.partition(",")[0].strip()
    return req.get_header("Host")


def public_path(path: str) -> str:
    """Returns `path` with the proxy's prefix for the current request, for use in links and redirects."""
    return _prefix.get() + path


class SubPath:
    """Middleware that records X-Forwarded-Prefix, the part of the path that the proxy removed."""

    def process_request(self, req: Request, resp: Response) -> None:
        prefix = (req.get_header("X-Forwarded-Prefix") or "").removesuffix("/")
        if not _PREFIX.fullmatch(prefix):
            raise Refusal(400, "X-Forwarded-Prefix must be a path such as /crawlerd")
        _prefix.set(prefix)

    def process_response(self, req: Request, resp: Response, resource: object, succeeded: bool) -> None:
        _prefix.set("")
