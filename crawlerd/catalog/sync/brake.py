"""Limits takedowns that nobody signed or ordered, so that one mistake cannot take every catalog off sale."""

from crawlerd.catalog.sync.facts import TakedownState

ALWAYS_ALLOWED = 2
REVOKING_PUBLISHERS = 2
"""The revoked keys of this many publishers in an hour take effect at once. More suggest a fault of the registry."""


def admit(due: int, on_sale: int, max_percent: float) -> TakedownState:
    """Says whether one more takedown may go ahead.

    `due` counts this takedown and the others of the last hour. `on_sale` is the count before any of them.
    """
    if due > ALWAYS_ALLOWED and due * 100 > on_sale * max_percent:
        return "waiting"
    return "allowed"
