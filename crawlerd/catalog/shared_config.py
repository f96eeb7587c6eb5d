"""The settings that a whole fleet must share, and how to say what differs in them."""

from collections.abc import Iterator
from typing import NamedTuple

from crawlerd.text import some_of, without_credentials


class SharedConfig(NamedTuple):
    """`target` is the hash of the push URL."""

    target: str
    networks: frozenset[str]
    static_indexes: frozenset[str]


def differences(config: SharedConfig, other: SharedConfig) -> list[str]:
    """Says how `config` departs from `other`, by the names of the settings and with no secret."""
    found = []
    if config.target != other.target:
        found.append("discoveryPushUrl differs")
    found += _list_differences("networks", config.networks, other.networks)
    found += _list_differences("staticIndexUrls", config.static_indexes, other.static_indexes)
    return found


def _list_differences(setting: str, ours: frozenset[str], theirs: frozenset[str]) -> Iterator[str]:
    if added := ours - theirs:
        yield f"{setting} adds {without_credentials(some_of(added))}"
    if lacking := theirs - ours:
        yield f"{setting} lacks {without_credentials(some_of(lacking))}"
