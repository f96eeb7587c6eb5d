"""Access control: the API key, console sessions, the loopback rule and rate limits."""

import hmac
import re
import threading
import time
from urllib.parse import urlsplit

from falcon import Request, Response

from crawlerd.config.settings import Settings, is_loopback

from .proxy import is_forwarded, public_host
from .replies import Refusal

PROBES = ("/healthz", "/readyz", "/version", "/metrics")
CONSOLE = "/console"
SESSION_COOKIE = "crawlerd_session"
_BEFORE_SIGNING_IN = re.compile(rf"{CONSOLE}/(sign-in|sign-out|static/[^/]+)")


def has_api_key(req: Request, settings: Settings) -> bool:
    scheme, _, given = (req.auth or "").partition(" ")
    return scheme.lower() == "bearer" and is_api_key(given.strip(), settings)


def is_api_key(given: str, settings: Settings) -> bool:
    return bool(settings.api_key) and hmac.compare_digest(given.encode(), settings.api_key.encode())


def unauthorized() -> Refusal:
    return Refusal(401, "unauthorized", headers={"WWW-Authenticate": 'Bearer realm="crawld"'})


def is_console(req: Request) -> bool:
    return f"{req.path}/".startswith(f"{CONSOLE}/")


def session_cookie(settings: Settings, expires: int) -> str:
    """Signs the expiry time with the API key. So every node accepts the cookie, until the key changes."""
    return f"{expires}.{hmac.new(settings.api_key.encode(), b'console %d' % expires, 'sha256').hexdigest()}"


def _is_allowed_console_request(req: Request, settings: Settings) -> bool:
    """Whether the request is for the sign-in pages, or is for the console and has a valid session cookie."""
    if _BEFORE_SIGNING_IN.fullmatch(req.path):
        return True
    cookie = req.cookies.get(SESSION_COOKIE, "")
    if not is_console(req) or not (parts := re.fullmatch(r"([0-9]{1,12})\.[0-9a-f]{64}", cookie)):
        return False
    return time.time() < int(parts[1]) and hmac.compare_digest(
        cookie, session_cookie(settings, int(parts[1]))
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
    """Middleware that requires the API key, or a loopback caller if no key is set.

    The probes are public, and the catalog routes check their callers themselves.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def process_request(self, req: Request, resp: Response) -> None:
        settings = self._settings
        if req.path in PROBES or req.context.get("is_catalog_route"):
            return
        if req.method not in ("GET", "HEAD") and is_console(req) and _is_cross_origin(req):
            raise Refusal(
                403, "a page of another origin sent this request, or a proxy did not pass on its Host"
            )
        if not settings.api_key:
            _require_loopback(req, settings)
        elif not has_api_key(req, settings) and not _is_allowed_console_request(req, settings):
            raise unauthorized()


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
