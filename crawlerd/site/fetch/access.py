"""Whether a URL may be requested: the deny list, the address guard and robots.txt."""

import threading
from weakref import WeakValueDictionary

from crawlerd.ids import fingerprint
from crawlerd.net.errors import Forbidden, NetError, UnknownHost
from crawlerd.net.target import RequestTarget
from crawlerd.site.config import Config, host_policy
from crawlerd.site.fetch.http import FetchState, Requester
from crawlerd.site.fetch.reply import Reply
from crawlerd.site.fetch.robots_cache import FAILURE_SECONDS, RobotsAnswer, RobotsCache
from crawlerd.site.formats.robots import product_token
from crawlerd.site.formats.urls import InvalidUrl, registrable_domain
from crawlerd.site.model.causes import Cause
from crawlerd.site.model.purpose import ROBOTS

_ROBOTS_REDIRECTS = 5
_MAX_SITEMAPS = 1000


class Refused(Exception):
    """The run's rules or robots.txt do not allow the URL, or robots.txt could not be read."""

    def __init__(self, cause: Cause, error: NetError | None = None) -> None:
        self.cause = cause
        self.error = error


class AccessCheck:
    """Checks each URL before it is requested, and fetches robots.txt when the cache lacks it."""

    def __init__(self, config: Config, requester: Requester, cache: RobotsCache) -> None:
        self._config = config
        self._requester = requester
        self._cache = cache
        self._hosts = host_policy(config)
        self._token = product_token(config.user_agent)
        self._asker = fingerprint(
            config.user_agent,
            f"{config.fetch_timeout:g} {config.allow_private_hosts}",
            *config.denied_hosts,
            "",
            *config.private_hosts,
        )
        self._lock = threading.Lock()
        self._origin_locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    def check(self, state: FetchState, target: RequestTarget) -> None:
        """Raises Forbidden for a host that may not be contacted, and Refused for robots.txt or the run's patterns."""
        self._hosts.check(target.host)
        may_redirect_to = state.request.may_redirect_to
        if state.progress.chain and may_redirect_to and not may_redirect_to(state.progress.url):
            raise Refused(Cause.EXCLUDED)
        if self._config.respect_robots:
            self._check_robots(state, target)

    def cached(self, origin: str) -> RobotsAnswer | None:
        return self._cache.get(origin, self._asker)

    def _check_robots(self, state: FetchState, target: RequestTarget) -> None:
        progress = state.progress
        answer = self.cached(target.origin)
        if answer is None and _was_checked(state):
            return
        answer = answer or self._load(state, target.origin)
        if progress.robots_url:
            progress.robots_url, progress.robots_hops, progress.retries = "", 0, 0
        if answer.robots is None:
            raise Refused(Cause.ROBOTS_UNAVAILABLE, NetError(answer.failure))
        if delay := answer.robots.crawl_delay(self._token):
            state.limiter.note_crawl_delay(registrable_domain(target.host), delay)
        if not answer.robots.allows(self._token, target.path):
            raise Refused(Cause.DISALLOWED)
        progress.allowed_url = progress.url
        if state.request.take_sitemaps:
            progress.sitemaps = answer.robots.sitemaps[:_MAX_SITEMAPS]

    def _load(self, state: FetchState, origin: str) -> RobotsAnswer:
        with self._lock:
            origin_lock = self._origin_locks.setdefault(origin, threading.Semaphore())
        with origin_lock:
            return self._cache.load(origin, self._asker) or self._fetch(state, origin)

    def _fetch(self, state: FetchState, origin: str) -> RobotsAnswer:
        """RFC 9309 section 2.3.1: a 4xx allows everything, and an unreachable file allows nothing for now."""
        state.progress.robots_url = state.progress.robots_url or f"{origin}/robots.txt"
        try:
            reply = self._follow_redirects(state)
        except UnknownHost as error:  # Not cached, since a link check needs the type of this error.
            raise Refused(Cause.ROBOTS_UNAVAILABLE, error) from None
        except (NetError, InvalidUrl) as error:
            if isinstance(error, Forbidden) and not state.progress.robots_hops:
                raise
            return self._unavailable(origin, str(error))
        is_absent = 400 <= reply.status < 500 and reply.status != 429
        if reply.is_success or is_absent:
            asker = "" if reply.is_success or reply.status in (404, 410) else self._asker
            return self._cache.put(origin, asker, reply.body or b"", "", self._config.robots_ttl)
        return self._unavailable(origin, f"it answered HTTP {reply.status}")

    def _follow_redirects(self, state: FetchState) -> Reply:
        progress = state.progress
        while True:
            target = RequestTarget.split(progress.robots_url)
            self._hosts.check(target.host)
            reply = self._requester.send(state, target, {}, ROBOTS)
            if progress.robots_hops >= _ROBOTS_REDIRECTS:
                return reply
            if (url := reply.redirect_from(progress.robots_url)) is None:
                return reply
            progress.robots_url, progress.robots_hops = url, progress.robots_hops + 1

    def _unavailable(self, origin: str, failure: str) -> RobotsAnswer:
        return self._cache.put(
            origin, self._asker, b"", failure, min(self._config.robots_ttl, FAILURE_SECONDS)
        )


def _was_checked(state: FetchState) -> bool:
    """Returns whether the fetch read all that it needs from robots.txt before it was postponed."""
    progress = state.progress
    lacks_sitemaps = state.request.take_sitemaps and progress.sitemaps is None
    return progress.allowed_url == progress.url and not lacks_sitemaps
