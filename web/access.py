"""Access control: the API key, console sessions, the loopback rule and rate limits."""

import hmac
import re
import threading
import time
from urllib.parse import urlsplit

from falcon import Request, Response

from crawlerd.config.settings import Settings, is_loopback
from crawlerd.db import operator_key

from .context import Caller, Context
from .proxy import is_forwarded, public_host
from .replies import Refusal

PROBES = ("/healthz", "/readyz", "/version", "/metrics")
CONSOLE = "/console"
SESSION_COOKIE = "crawlerd_session"
_CRAWLING = re.compile(rf"/v1/(crawl|fetch)|(/v1|{CONSOLE})/runs(/.*)?")
_LOCAL_CALLER = Caller("a local caller", "crawl", "")
_BEFORE_SIGNING_IN = re.compile(rf"{CONSOLE}/(sign-in|sign-out|static/[^/]+)")


def bearer(req: Request, context: Context) -> Caller | None:
    scheme, _, given = (req.auth or "").partition(" ")
    return with_key(given, context) if scheme.lower() == "bearer" else None


def with_key(given: str, context: Context) -> Caller | None:
    typed = given.strip().encode()
    return next((each for each in context.callers if hmac.compare_digest(typed, each.key.encode())), None)


def signed_in(req: Request, context: Context) -> Caller | None:
    """A session is signed with the key that opened it, so it ends when that key is withdrawn."""
    if not (cookie := req.cookies.get(SESSION_COOKIE, "")):
        return None
    return next(
        (
            each
            for each in context.callers
            if operator_key.is_valid(context.database, each.key, "session", cookie)
        ),
        None,
    )


def _may(caller: Caller, req: Request) -> bool:
    if caller.role == "operate" or req.method in ("GET", "HEAD"):
        return True
    return caller.role == "crawl" and bool(_CRAWLING.fullmatch(req.path))


def unauthorized() -> Refusal:
    return Refusal(401, "unauthorized", headers={"WWW-Authenticate": 'Bearer realm="crawld"'})


def is_console(req: Request) -> bool:
    return f"{req.path}/".startswith(f"{CONSOLE}/")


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
    """Middleware that requires a key with the right role, or for web crawls a loopback caller if no key is set.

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
        if _BEFORE_SIGNING_IN.fullmatch(req.path):
            return
        caller = bearer(req, context) or (signed_in(req, context) if is_console(req) else None)
        if caller is None:
            if (
                settings.api_key
                or settings.api_keys
                or is_console(req)
                or req.path.startswith("/v1/catalogs")
            ):
                raise unauthorized()
            _require_loopback(req, settings)
            caller = _LOCAL_CALLER
        if not _may(caller, req):
            raise Refusal(403, f"the key {caller.name} has the role {caller.role}, which may not do that")
        req.context.caller = caller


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
