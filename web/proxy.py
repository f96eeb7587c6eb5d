"""What a reverse proxy in front of the node changes: who is calling, and under which path."""

import re
from contextvars import ContextVar

from falcon import Request, Response

from .replies import Refusal

_MARKS = ("FORWARDED", "X-FORWARDED-", "X-REAL-IP", "VIA")
_PREFIX = re.compile(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]{0,63}){0,8}")
_prefix = ContextVar("prefix", default="")


def is_forwarded(req: Request) -> bool:
    """nginx adds no header unless it is told to, but then it speaks HTTP/1.0, which browsers and curl do not."""
    if req.env["SERVER_PROTOCOL"] == "HTTP/1.0":
        return True
    return any(name.startswith(_MARKS) for name in req.headers)


def public_host(req: Request) -> str | None:
    """The host and port that the client asked for."""
    if hosts := req.get_header("X-Forwarded-Host"):
        return hosts.partition(",")[0].strip()
    return req.get_header("Host")


def public_path(path: str) -> str:
    """Where the client of the current request finds one of this node's paths."""
    return _prefix.get() + path


class SubPath:
    """Middleware. It notes the path that the proxy took off the front of the request."""

    def process_request(self, req: Request, resp: Response) -> None:
        prefix = (req.get_header("X-Forwarded-Prefix") or "").removesuffix("/")
        if not _PREFIX.fullmatch(prefix):
            raise Refusal(400, "X-Forwarded-Prefix must be a path such as /crawlerd")
        _prefix.set(prefix)

    def process_response(self, req: Request, resp: Response, resource: object, succeeded: bool) -> None:
        _prefix.set("")
