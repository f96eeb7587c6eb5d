"""Which target and scope are in force when configurations differ, and how to say what differs."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from crawlerd.text import without_credentials

GIVE_UP_SECONDS = 30.0
"""A worker's wish lapses when it has been silent for this long while another node could report."""

_NAMES_SHOWN = 3


class SharedConfig(NamedTuple):
    """The settings that a whole fleet must share. `target` is the hash of the push URL."""

    target: str
    networks: frozenset[str]
    static_indexes: frozenset[str]


class NodeReport(NamedTuple):
    """A node as it last reported. It has no wish if it only crawls the web."""

    id: str
    host: str
    wish: SharedConfig | None
    alive: bool
    silent_for: float
    steady_for: float
    """Seconds since the last gap in its reports."""


def prevailing(newest_first: Sequence[NodeReport]) -> SharedConfig | None:
    """Returns the wish of the live worker that started last, or None if what is in force should stay.

    Silence counts only while some node was reporting. So after an outage of Postgres, the first node that
    comes back waits for those that started after it.
    """
    observed_for = max((worker.steady_for for worker in newest_first if worker.alive), default=0.0)
    for worker in newest_first:
        if worker.wish is None:
            continue
        if worker.alive:
            return worker.wish
        if min(worker.silent_for, observed_for) < GIVE_UP_SECONDS:
            return None
    return None


def differences(wish: SharedConfig, other: SharedConfig) -> list[str]:
    """Says how `wish` departs from `other`, by the names of the settings and with no secret."""
    found = []
    if wish.target != other.target:
        found.append("discoveryPushUrl differs")
    found += _list_differences("networks", wish.networks, other.networks)
    found += _list_differences("staticIndexUrls", wish.static_indexes, other.static_indexes)
    return found


def _list_differences(setting: str, ours: frozenset[str], theirs: frozenset[str]) -> Iterator[str]:
    if added := ours - theirs:
        yield f"{setting} adds {_some_of(added)}"
    if lacking := theirs - ours:
        yield f"{setting} lacks {_some_of(lacking)}"


def _some_of(names: Collection[str]) -> str:
    shown = ", ".join(without_credentials(name) for name in sorted(names)[:_NAMES_SHOWN])
    if len(names) <= _NAMES_SHOWN:
        return shown
    return f"{shown} and {len(names) - _NAMES_SHOWN} more"
