"""A publisher's keys for a job that runs in a batch, where waiting for the registry would hold up the others."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.formats.keys import KeyStatus, PublicKey, stored_name
from crawlerd.catalog.formats.verify import Keyring
from crawlerd.db.batch import side_by_side

T = TypeVar("T")


class _NotCached(Exception):
    """The argument is the id of a key that the registry must be asked for."""


class BatchKeyring(Keyring):
    def __init__(
        self, registry: Registry, node_id: str, known: Mapping[str, KeyStatus], max_age: float = math.inf
    ) -> None:
        """`known` are the stored statuses. Another process may have found a key gone that this one has cached."""

        def look_up(ask: Callable[[str, str, float], PublicKey | None], key_id: str) -> PublicKey:
            key = ask(node_id, key_id, max_age)
            status = key and known.get(stored_name(key_id, key, known))
            if status and (status.revoked or status.is_missing):
                key = ask(node_id, key_id, 0)
            if key is None:
                raise _NotCached(key_id)
            return key

        super().__init__(partial(look_up, registry.cached_key))
        self._from_registry = partial(look_up, registry.key)
        self._known = known

    def name(self, key_id: str) -> str:
        return stored_name(key_id, self.key(key_id), self._known)

    def fetch(self, key_id: str) -> None:
        """Waits for the registry if it must, so call this only in a step that runs side by side."""
        self.ask(key_id, self._from_registry)

    async def run(self, verify: Callable[[], T]) -> T:
        """Calls `verify`, which uses this keyring, and calls it again after fetching each key that it lacked."""
        while True:
            try:
                return verify()
            except _NotCached as missing:
                [key_id] = missing.args
            await side_by_side(self.fetch, key_id)
