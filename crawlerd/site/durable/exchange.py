"""What a visit hands to the ledger, and what it gets back."""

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
    """How many, if the site needs no gap between them."""
    served_lately: int = 0
    """URLs that the site served per 100 ms in the last batch. It may claim that many, though fewer go at a time."""


class Leave(NamedTuple):
    """The visit ends."""

    stay_away: float = 0.0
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
    """All of one run. Empty when the lease was settled."""
    jar: list[Kept] = field(default_factory=list)
    """That run's cookies for the site."""
    bytes_left: float = math.inf
    """Of that run's budget."""
    counted: list[Finding] = field(default_factory=list)
