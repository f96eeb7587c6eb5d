"""Authenticates the publisher that calls /crawl/status or /crawl/feedback, by its HTTP signature."""

import time

from falcon import Request

from crawlerd.catalog.admin import status
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.clients.signing import SignedRequest, Unauthenticated, read_authorization
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.keys import PublicKey

from .access import TokenBucket
from .context import Context
from .replies import Refusal, param, read_body

_CHALLENGE = {"WWW-Authenticate": 'Signature realm="crawlerd",headers="(created) (expires) digest"'}
_TOO_MANY = "too many key lookups; try again shortly"


class PublisherAuth:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._registry = Registry(context.settings, context.metrics)
        # Registry lookups have two limits, so that unknown signers cannot use up those of known publishers.
        self._unknown_lookups = TokenBucket(5, 20, _TOO_MANY)
        self._known_lookups = TokenBucket(20, 100, _TOO_MANY)
        self._rejected_keys: set[tuple[str, str]] = set()
        """Expired or revoked keys. They count as unknown, since anyone can name one and each use costs a lookup."""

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
        is_known = name not in self._rejected_keys and status.knows_key(self._context.database, *name)
        (self._known_lookups if is_known else self._unknown_lookups).spend()
        try:
            with self._context.waiting():
                key = self._registry.key(*name, retry=False)
        except Fault as fault:
            if fault.transient:
                raise Refusal(
                    503, "the registry is unavailable, so the signature cannot be checked"
                ) from None
            if is_known:
                self._rejected_keys.add(name)
            raise Unauthenticated(fault.message) from None
        self._rejected_keys.discard(name)
        return key
