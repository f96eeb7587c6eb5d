"""What the rows of the Go crawler's tables mean. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from crawlerd.catalog.rules import limits
from crawlerd.catalog.rules.content import provider_id
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.catalog.rules.scope import is_rightful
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
    """Empty for a static index."""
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


class Unknown(NamedTuple):
    """Why a catalog cannot be given its inner id."""

    reason: str


TAKEN = Unknown("its files name an id that may be another catalog's")


def cursors(tables: Tables) -> Iterator[Cursor]:
    """Leaves out catalogs that only ever failed, and pending syncs; the first poll finds both again."""
    owners = {row["index_url"]: row.get("participant_id") for row in tables.indexes}
    tombstones = {row["catalog_id"]: row for row in tables.queue if row.get("op") == "retire"}
    rows = {name: {"catalog_id": name, "index_url": job["index_url"]} for name, job in tombstones.items()}
    for name, row in sorted((rows | {row["catalog_id"]: row for row in tables.catalogs}).items()):
        retired, url = row.get("status") == "retired", row["index_url"]
        owner = row.get("participant_id") or owners.get(url) or ""
        # The Go crawler takes anyone's tombstone for an id. Only the owner's counts here.
        source = tombstones[name]["index_url"] if name in tombstones else None
        must_retire = (
            not retired
            and source is not None
            and (source == url or bool(owner and owners.get(source) == owner))
        )
        if row.get("version") is not None or retired or must_retire:
            yield Cursor(
                name, url, owner, row.get("version"), row.get("entry_version") or 0, retired, must_retire, row
            )


def without_disputes(
    found: Mapping[Owned, Identity | Unknown], entry_ids: Collection[str]
) -> dict[Owned, Identity | Unknown]:
    """The Go crawler let anyone push under any id, so a signature alone does not show whose an id is."""
    wanted_by = defaultdict(list)
    for each, identity in found.items():
        if isinstance(identity, Identity) and identity.inner_id != each.cursor.catalog_id:
            wanted_by[identity.inner_id].append(each)
    judged = dict(found)
    for inner_id, wanting in wanted_by.items():
        eligible = [each for each in wanting if "/" not in inner_id or is_rightful(each.node_id, inner_id)]
        is_undisputed = len(eligible) == 1 and inner_id not in entry_ids
        judged.update((each, TAKEN) for each in wanting if not (is_undisputed and each in eligible))
    return judged


def provider_of(cursor: Cursor, found: Identity | Unknown | None) -> str | None:
    """The provider that was last pushed. Early builds did not keep it, so the baseline's stands in."""
    provider = found.provider_id if isinstance(found, Identity) else None
    if isinstance(cursor.row.get("provider"), dict):
        provider = provider_id(cursor.row)
    return provider if provider and len(provider.encode()) <= limits.MAX_ID_BYTES else None
