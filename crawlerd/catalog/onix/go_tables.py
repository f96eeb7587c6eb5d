"""What the rows of the Go crawler's tables mean. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from crawlerd.catalog.formats import limits
from crawlerd.catalog.formats.content import provider_id
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.scope import is_rightful
from crawlerd.ids import fingerprint


class Tables(NamedTuple):
    catalogs: list[Json]
    queue: list[Json]
    indexes: list[Json]


class Cursor(NamedTuple):
    """What the Go crawler had done for one catalog."""

    catalog_id: str
    index_url: str
    owner: str
    """The subscriber who listed the index, or empty for a static index."""
    version: int | None
    """None if it was never pushed."""
    entry_version: int
    retired: bool
    must_retire: bool
    """A tombstone was queued. It may have left the index since."""
    row: Json


@dataclass(frozen=True, eq=False)
class Owned:
    """A cursor with the node that it belongs to."""

    node_id: str
    cursor: Cursor

    @property
    def row_id(self) -> str:
        return fingerprint(self.node_id, self.cursor.catalog_id)

    @property
    def is_in_discovery(self) -> bool:
        return self.cursor.version is not None and not self.cursor.retired


class Identity(NamedTuple):
    """What a verified baseline calls its catalog and its provider."""

    inner_id: str
    provider_id: str | None


class NoInnerId(NamedTuple):
    """Why a catalog cannot be given its inner id."""

    reason: str


TAKEN = NoInnerId("its files name an id that may be another catalog's")


def cursors(tables: Tables) -> Iterator[Cursor]:
    """Yields a cursor for each catalog that was pushed or retired, or has a tombstone queued.

    Catalogs that only ever failed, and pending syncs, are left out. The first poll finds both again.
    """
    owners = {row["index_url"]: row.get("participant_id") for row in tables.indexes}
    tombstone_urls = {
        row["catalog_id"]: row["index_url"] for row in tables.queue if row.get("op") == "retire"
    }
    # A catalog that has only a queued tombstone has no row, so one is made for it.
    rows = {name: {"catalog_id": name, "index_url": url} for name, url in tombstone_urls.items()}
    for row in tables.catalogs:
        rows[row["catalog_id"]] = row
    for name in sorted(rows):
        cursor = _cursor(rows[name], tombstone_urls.get(name), owners)
        if cursor.version is not None or cursor.retired or cursor.must_retire:
            yield cursor


def _cursor(row: Json, tombstone_url: str | None, owners: Mapping[str, str | None]) -> Cursor:
    """`tombstone_url` is the index that a queued tombstone came from, and `owners` has each index's owner."""
    url = row["index_url"]
    owner = row.get("participant_id") or owners.get(url) or ""
    retired = row.get("status") == "retired"
    must_retire = False
    if tombstone_url is not None and not retired:
        # The Go crawler takes anyone's tombstone for an id. Only the owner's counts here.
        has_same_owner = bool(owner) and owners.get(tombstone_url) == owner
        must_retire = tombstone_url == url or has_same_owner
    entry_version = row.get("entry_version") or 0
    return Cursor(row["catalog_id"], url, owner, row.get("version"), entry_version, retired, must_retire, row)


def without_disputes(
    found: Mapping[Owned, Identity | NoInnerId], entry_ids: Collection[str]
) -> dict[Owned, Identity | NoInnerId]:
    """Replaces with TAKEN each identity whose inner id could be another catalog's.

    The Go crawler let anyone push under any id, so a signature alone does not show whose an id is.
    """
    wanted_by = defaultdict(list)
    for each, identity in found.items():
        if isinstance(identity, Identity) and identity.inner_id != each.cursor.catalog_id:
            wanted_by[identity.inner_id].append(each)
    judged = dict(found)
    for inner_id, wanting in wanted_by.items():
        owner = _undisputed_owner(inner_id, wanting, entry_ids)
        for each in wanting:
            if each is not owner:
                judged[each] = TAKEN
    return judged


def _undisputed_owner(inner_id: str, wanting: list[Owned], entry_ids: Collection[str]) -> Owned | None:
    if inner_id in entry_ids:
        return None
    if "/" in inner_id:
        wanting = [each for each in wanting if is_rightful(each.node_id, inner_id)]
    return wanting[0] if len(wanting) == 1 else None


def provider_of(cursor: Cursor, found: Identity | NoInnerId | None) -> str | None:
    """The provider that was last pushed. Early builds did not keep it, so the baseline's stands in."""
    provider = found.provider_id if isinstance(found, Identity) else None
    if isinstance(cursor.row.get("provider"), dict):
        provider = provider_id(cursor.row)
    if not provider or len(provider.encode()) > limits.MAX_ID_BYTES:
        return None
    return provider
