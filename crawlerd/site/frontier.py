"""The URLs that a run has yet to fetch: an `Item`, and the `Frontier` interface."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

from crawlerd.ids import fingerprint
from crawlerd.site.fetch.request import Progress
from crawlerd.site.formats.urls import duplicate_key, site_of
from crawlerd.site.model.purpose import PURPOSES, Kind, Purpose
from crawlerd.site.model.via import Via


@dataclass(slots=True)
class Item:
    """A URL in the frontier. `url` must be normalised, since `key` and `site` are derived from it."""

    url: str
    run_id: str = ""
    depth: int = 0
    priority: int = 0
    source_hint: str = ""
    kind: Kind = "page"
    """`seen` marks a URL that was fetched as the target of a redirect. It is remembered, and never claimed."""
    key: str = ""
    site: str = ""
    """The site of the next request, which a redirect can change."""
    enqueued_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    attempts: int = 0
    """How often the item was queued again after a retryable failure."""
    started: bool = False
    """The item has a slot in the run's budget, and is claimed before items that have none."""
    anchor: str = ""
    """The URL that the item's seed redirected to, if that redirect widens the scope."""
    progress: Progress | None = None

    def __post_init__(self) -> None:
        self.key = self.key or fingerprint(self.purpose.key_space, duplicate_key(self.url))
        self.site = self.site or site_of(self.url)

    @property
    def purpose(self) -> Purpose:
        return PURPOSES[self.kind]

    @property
    def via(self) -> Via:
        return Via.from_hint(self.source_hint, self.depth)


class Frontier(Protocol):
    """A queue that accepts each key once for a run, even after its item is completed. It is thread-safe."""

    def enqueue(self, items: Iterable[Item]) -> int:
        """Returns how many were new. A waiting item found again at a lower depth takes the new priority."""

    def claim(
        self,
        run_id: str,
        count: int = 1,
        lease: float = 600,
        *,
        skip_sites: Collection[str] = (),
        started_only: bool = False,
    ) -> list[Item]:
        """Higher priority first, then older first. An item that is neither completed nor released
        within `lease` seconds can be claimed again.
        """

    def complete(self, item: Item) -> None: ...

    def release(self, item: Item, delay: float = 0) -> None:
        """Returns a claimed item to the queue, with its changes, to be claimed again after `delay` seconds."""

    def depth(self, run_id: str | None = None) -> int:
        """Returns how many items are waiting or claimed."""

    def pending(self, run_id: str) -> float | None:
        """Returns the seconds until an item can be claimed, or None if none is left."""

    def reset(self, run_id: str | None = None) -> None:
        """Forgets one run, or all."""

    def close(self) -> None:
        """Any later use raises Closed."""
