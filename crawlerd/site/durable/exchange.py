"""The input and the result of a visit's save-and-claim transaction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from crawlerd.db.queue import Lease
from crawlerd.site.fetch.cookies import Kept
from crawlerd.site.fetch.pace import Pace
from crawlerd.site.frontier import Item
from crawlerd.site.postgres.captures import NewCapture
from crawlerd.site.run.visit import Finding


class Batch(NamedTuple):
    """What a visit has fetched since its last transaction. It is all of one run."""

    findings: Sequence[Finding] = ()
    captures: Sequence[NewCapture] = ()
    jar: list[Kept] | None = None
    """The site's cookies, if they have changed."""

    @property
    def run_id(self) -> str:
        return self.findings[0].item.run_id


class Claim(NamedTuple):
    """The visit wants more URLs."""

    most: int
    """The most URLs to claim, if the site needs no delay between requests."""
    recent_rate: int = 0
    """URLs that the site served per 250 ms in the last batch. It may claim that many, though fewer go at a time."""


class Leave(NamedTuple):
    """The visit ends."""

    min_delay: float = 0.0
    """The least time before the site's next visit."""


class SaveRequest(NamedTuple):
    """The results to save, and what the visit does next."""

    lease: Lease
    pace: Pace
    batch: Batch
    then: Claim | Leave
    recover: bool = False
    """The site's last holder died, so the URLs that it had in flight must be freed."""


class Claimed(NamedTuple):
    item: Item
    may_be_stored: bool
    """False if there is certainly no earlier capture to look up."""


@dataclass
class SaveResult:
    claimed: list[Claimed] = field(default_factory=list)
    """The claimed URLs, which all belong to one run. The list is empty if the site was released."""
    jar: list[Kept] = field(default_factory=list)
    """That run's cookies for the site."""
    bytes_left: float = math.inf
    """The bytes that remain of that run's budget."""
    counted: list[Finding] = field(default_factory=list)
