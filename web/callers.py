"""Which publisher a call to /crawl/status or /crawl/feedback speaks for."""

import time

from falcon import Request

from crawlerd.catalog.admin import status
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.clients.signing import SignedRequest, Unauthenticated, read_authorization
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.keys import PublicKey

from .access import RateLimit
from .context import Context
from .replies import Refusal, param, read_body

_CHALLENGE = {"WWW-Authenticate": 'Signature realm="crawlerd",headers="(created) (expires) digest"'}
_TOO_MANY = "too many key lookups; try again shortly"


class Callers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._registry = Registry(context.settings, context.metrics)
        # Two buckets, so that strangers cannot use up the lookups of publishers whose catalogs are synced.
        self._strangers = RateLimit(5, 20, _TOO_MANY)
        self._publishers = RateLimit(20, 100, _TOO_MANY)
        self._refused: set[tuple[str, str]] = set()
        """Publishers' keys that have expired or were revoked. Anyone can name one, and no cache answers for it."""

    def subscriber(self, req: Request) -> str:
        if self._context.settings.auth_disabled:
            if not (subscriber := param(req, "subscriberId")):
                message = "subscriberId query param is required (authDisabled is set, so no signature names the caller)"
                raise Refusal(400, message, plain=True)
            return subscriber
        try:
            signed = read_authorization(req.auth, time.time())
            if not signed.is_by(self._key(signed), read_body(req, 64 * 1024)):
                raise Unauthenticated("the signature does not match the key")
        except (Unauthenticated, ValueError) as error:
            raise Refusal(401, str(error), headers=_CHALLENGE) from None
        return signed.subscriber_id

    def _key(self, signed: SignedRequest) -> PublicKey:
        name = (signed.subscriber_id, signed.key_id)
        if key := self._registry.cached_key(*name):
            return key
        is_trusted = name not in self._refused and status.knows_key(self._context.database, *name)
        (self._publishers if is_trusted else self._strangers).spend()
        try:
            with self._context.waiting():
                key = self._registry.key(*name, retry=False)
        except Fault as fault:
            if fault.transient:
                raise Refusal(
                    503, "the registry is unavailable, so the signature cannot be checked"
                ) from None
            if is_trusted:
                self._refused.add(name)
            raise Unauthenticated(fault.message) from None
        self._refused.discard(name)
        return key
