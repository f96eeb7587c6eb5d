"""The frontier in Postgres.

Claiming a row sets its `ready_at` in the future. A library's claim expires, so the URL comes back if it is not
completed. A visit's claim is 'infinity': the site's lease expires instead, and its next holder releases the row.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.site.frontier import Item
from crawlerd.site.model.purpose import Kind
from crawlerd.site.postgres.codec import read_progress, write_progress
from crawlerd.site.postgres.connected import Connected

SQL = Statements(__file__)
_NEW = ("run_id", "key", "site", "url", "kind", "depth", "priority", "source_hint", "anchor")
_BATCH = 10_000


class Offered(NamedTuple):
    added: list[Item]
    nearer: list[Item]
    """Pages that were known, but perhaps at a greater depth. They are for `move_nearer`."""


def offer(db: Queryable, items: Iterable[Item]) -> Offered:
    """Adds the items that are new. It changes no row that is there, so it needs no lock on their run."""
    unique: dict[tuple[str, str], Item] = {}
    for item in items:
        first = unique.setdefault((item.run_id, item.key), item)
        if item.kind == first.kind and item.depth < first.depth:
            unique[item.run_id, item.key] = item
    offered, waiting = Offered([], []), list(unique.values())
    for start in range(0, len(waiting), _BATCH):
        batch = waiting[start : start + _BATCH]
        for row in db.rows(SQL["offer"], _parameters(batch)):
            item = batch[row.ordinality - 1]
            if row.is_added:
                offered.added.append(item)
            elif item.kind == "page":
                offered.nearer.append(item)
    return offered


def move_nearer(db: Queryable, nearer: Sequence[Item], loaded: Iterable[Item] = ()) -> None:
    """Moves up the waiting pages that were found again nearer to a seed, and their copies `loaded`."""
    if not nearer:
        return
    moved = {(row.run_id, row.key): row for row in db.rows(SQL["move_nearer"], _parameters(nearer))}
    for item in loaded:
        if row := moved.get((item.run_id, item.key)):
            item.depth, item.priority = row.depth, row.priority


def _parameters(items: Iterable[Item]) -> dict[str, str]:
    return {"items": as_json([{name: getattr(item, name) for name in _NEW} for item in items])}


class ItemRow(NamedTuple):
    url: str
    run_id: str
    depth: int
    priority: int
    source_hint: str
    kind: Kind
    key: str
    site: str
    enqueued_at: datetime
    attempts: int
    started: bool
    anchor: str
    progress: str | None

    def item(self) -> Item:
        columns = self._asdict()
        columns["progress"] = read_progress(self.progress) if self.progress else None
        return Item(**columns)


def item_row(item: Item, *, done: bool = False, delay: float | None = 0) -> dict[str, object]:
    """Returns a parameter of the statement `write`. A `delay` of None claims the item with no expiry."""
    return {
        "run_id": item.run_id,
        "key": item.key,
        "site": item.site,
        "started": item.started,
        "attempts": item.attempts,
        "progress": write_progress(item.progress) if item.progress and not done else None,
        "delay": delay,
        "done": done,
    }


class PostgresFrontier(Connected):
    """Processes that use one `run_id` share its URLs. Each keeps its own pace and budget."""

    def enqueue(self, items: Iterable[Item]) -> int:
        offered = offer(self._open(), items)
        move_nearer(self._open(), offered.nearer)
        return sum(item.kind != "seen" for item in offered.added)

    def claim(
        self,
        run_id: str,
        count: int = 1,
        lease: float = 600,
        *,
        skip_sites: Collection[str] = (),
        started_only: bool = False,
    ) -> list[Item]:
        wanted = {
            "run_id": run_id,
            "count": count,
            "skip_sites": list(skip_sites),
            "started_only": started_only,
        }
        rows = self._open().records(ItemRow, SQL["claim"], {**wanted, "lease": float(lease)})
        return [row.item() for row in rows]

    def complete(self, item: Item) -> None:
        self._rows(SQL["write"], {"items": as_json([item_row(item, done=True)])})

    def release(self, item: Item, delay: float = 0) -> None:
        self._rows(SQL["write"], {"items": as_json([item_row(item, delay=delay)])})

    def depth(self, run_id: str | None = None) -> int:
        return int(self._rows(SQL["depth"], {"run_id": run_id})[0].count)

    def pending(self, run_id: str) -> float | None:
        seconds: float | None = self._rows(SQL["pending"], {"run_id": run_id})[0].seconds
        return seconds

    def reset(self, run_id: str | None = None) -> None:
        self._rows(SQL["reset"], {"run_id": run_id})
