"""Access control: the API key, console sessions, the loopback rule and rate limits."""

import hmac
import re
import threading
import time
from urllib.parse import urlsplit

from falcon import Request, Response

from crawlerd.config.settings import Settings, is_loopback
from crawlerd.db import operator_key

from .context import Context
from .proxy import is_forwarded, public_host
from .replies import Refusal

PROBES = ("/healthz", "/readyz", "/version", "/metrics")
CONSOLE = "/console"
SESSION_COOKIE = "crawlerd_session"
_BEFORE_SIGNING_IN = re.compile(rf"{CONSOLE}/(sign-in|sign-out|static/[^/]+)")


def has_api_key(req: Request, context: Context) -> bool:
    scheme, _, given = (req.auth or "").partition(" ")
    return scheme.lower() == "bearer" and is_api_key(given.strip(), context)


def is_api_key(given: str, context: Context) -> bool:
    return hmac.compare_digest(given.encode(), context.key.encode())


def unauthorized() -> Refusal:
    return Refusal(401, "unauthorized", headers={"WWW-Authenticate": 'Bearer realm="crawld"'})


def is_console(req: Request) -> bool:
    return f"{req.path}/".startswith(f"{CONSOLE}/")


def _is_allowed_console_request(req: Request, context: Context) -> bool:
    """Whether the request is for the sign-in pages, or is for the console and has a valid session cookie."""
    if _BEFORE_SIGNING_IN.fullmatch(req.path):
        return True
    cookie = req.cookies.get(SESSION_COOKIE, "")
    return (
        is_console(req)
        and bool(cookie)
        and operator_key.is_valid(context.database, context.key, "session", cookie)
    )


def _is_cross_origin(req: Request) -> bool:
    """Detects CSRF. Browsers send Sec-Fetch-Site or Origin with every POST, and a page cannot forge either."""
    if site := req.get_header("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = req.get_header("Origin")
    return origin is not None and origin.partition("://")[2] != public_host(req)


def _names_loopback(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def _require_loopback(req: Request, settings: Settings) -> None:
    if not is_loopback(settings.listen[0]):
        raise Refusal(403, "this node listens beyond loopback, so this route needs CRAWLD_API_KEY to be set")
    if is_forwarded(req):
        raise Refusal(
            403, "this route needs CRAWLD_API_KEY to be set for requests through a proxy or in HTTP/1.0"
        )
    # A web page can make a browser call loopback, directly or by DNS rebinding.
    host = req.get_header("Host") or "localhost"
    origin = req.get_header("Origin") or "//localhost"
    if not _names_loopback(f"//{host}") or not _names_loopback(origin):
        raise Refusal(403, "without CRAWLD_API_KEY, Host and Origin must name loopback")


class Access:
    """Middleware that requires the API key, or for /v1 a loopback caller if apiKey is not set.

    The probes are public, and the catalog routes check their callers themselves.
    """

    def __init__(self, context: Context) -> None:
        self._context = context

    def process_request(self, req: Request, resp: Response) -> None:
        context, settings = self._context, self._context.settings
        if req.path in PROBES or req.context.get("is_catalog_route"):
            return
        if req.method not in ("GET", "HEAD") and is_console(req) and _is_cross_origin(req):
            raise Refusal(
                403, "a page of another origin sent this request, or a proxy did not pass on its Host"
            )
        if has_api_key(req, context) or _is_allowed_console_request(req, context):
            return
        if settings.api_key or is_console(req):
            raise unauthorized()
        _require_loopback(req, settings)


class TokenBucket:
    """A rate limit. `spend` answers 429 when too few tokens are left."""

    def __init__(self, per_second: float, burst: int, message: str) -> None:
        self._rate, self._burst, self._message = per_second, burst, message
        self._tokens, self._at = float(burst), time.monotonic()
        self._lock = threading.Lock()

    def spend(self, count: int = 1) -> None:
        with self._lock:
            now = time.monotonic()
            self._tokens, self._at = min(self._burst, self._tokens + (now - self._at) * self._rate), now
            if self._tokens < count:
                raise Refusal(429, self._message, headers={"Retry-After": "1"})
            self._tokens -= count
