"""What the rows of the Go crawler's tables mean. No I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from crawlerd.catalog.rules.jsonio import Json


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
