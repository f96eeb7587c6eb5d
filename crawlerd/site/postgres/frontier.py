"""The frontier in Postgres."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.site.frontier import Item
from crawlerd.site.postgres.codec import known_fields, read_progress, write_progress
from crawlerd.site.postgres.connected import Connected
from crawlerd.site.rules.purpose import Kind

SQL = Statements(__file__)
_NEW = ("run_id", "key", "site", "url", "kind", "depth", "priority", "source_hint", "anchor")
_BATCH = 10_000


class Added(NamedTuple):
    run_id: str
    site: str
    kind: Kind
    source_hint: str


def add(db: Queryable, items: Iterable[Item]) -> list[Added]:
    """Returns the items that were new."""
    unique: dict[tuple[str, str], Item] = {}
    for item in items:
        first = unique.setdefault((item.run_id, item.key), item)
        if item.kind == first.kind and item.depth < first.depth:
            unique[item.run_id, item.key] = item
    added, waiting = [], list(unique.values())
    for start in range(0, len(waiting), _BATCH):
        rows = [{name: getattr(item, name) for name in _NEW} for item in waiting[start : start + _BATCH]]
        added += [Added(*row) for row in db.rows(SQL["add"], {"items": as_json(rows)})]
    return added


def read_item(row: Any) -> Item:
    columns = known_fields(Item, row._asdict())
    columns["progress"] = read_progress(row.progress) if row.progress else None
    return Item(**columns)


def item_row(
    item: Item, *, done: bool = False, in_flight: bool = False, delay: float = 0
) -> dict[str, object]:
    """A parameter of the statement `write`."""
    return {
        "run_id": item.run_id,
        "key": item.key,
        "site": item.site,
        "started": item.started,
        "attempts": item.attempts,
        "progress": write_progress(item.progress) if item.progress and not done else None,
        "in_flight": in_flight,
        "delay": delay,
        "done": done,
    }


class PostgresFrontier(Connected):
    """Processes that use one `run_id` share its URLs. Each keeps its own pace and budget."""

    def enqueue(self, items: Iterable[Item]) -> int:
        return sum(row.kind != "seen" for row in add(self._open(), items))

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
        return [read_item(row) for row in self._rows(SQL["claim"], {**wanted, "lease": float(lease)})]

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
