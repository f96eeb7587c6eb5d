"""A revision is one verified state of a catalog: a signed entry, and the chain of signed files that it led to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import orjson

from crawlerd.catalog.formats.index import Entry, read_entry

Role = Literal["baseline", "latest", "change", "copy"]
"""A `copy` is a folded catalog from before the archive. It is the only kind of file that is not signed."""


class SignedEntry(NamedTuple):
    """The newest verified entry."""

    entry: Entry
    text: str
    hash: str
    key_id: str
    key_record: str | None
    epoch: int

    @property
    def entry_version(self) -> int:
        return self.entry.version


class Chain(NamedTuple):
    """A snapshot and the changes after it. Revisions with equal chains have equal content."""

    id: int
    length: int
    bytes: int
    snapshot_version: int | None
    """None if the chain starts with a copy."""
    snapshot_bytes: int


class ChangeList(NamedTuple):
    """Where the changes that an entry lists are stored."""

    id: int
    stored: int
    """How many the list holds, with those of earlier entries."""
    runs: tuple[int, ...]
    """Pairs of a first and a last place."""


class ChainFile(NamedTuple):
    role: Role
    url: str
    key_record: str | None
    raw: bytes


@dataclass(frozen=True)
class Revision:
    catalog: str
    number: int
    epoch: int
    entry_text: str
    key_record: str | None
    version: int
    chain: Chain
    key_ids: frozenset[str]
    """The keys that signed the chain's files."""
    inner_id: str
    size: int
    """The bytes of the folded catalog as JSON."""
    provider_id: str | None = None
    changes: ChangeList | None = None

    @cached_property
    def entry(self) -> Entry:
        return read_entry(orjson.loads(self.entry_text))
