"""The URLs that visits might fetch next. Reading them needs only the site's lease, not the run's lock."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from crawlerd.db.queue import Lease
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.site.durable.run_state import RunState, StartableKinds
from crawlerd.site.frontier import Item
from crawlerd.site.postgres.frontier import ItemRow
from crawlerd.site.store import document_id

SQL = Statements(__file__)


class Candidate(NamedTuple):
    item: Item
    deaths: int
    cookies: str | None
    """The run's stored cookies for the item's site."""
    may_be_stored: bool
    """False if there is certainly no earlier capture to look up."""
    is_needless: bool
    """True for a link check of a URL that the run has fetched already."""


def recover(db: Queryable, lease: Lease) -> None:
    """Frees the URLs that the site's last holder had in flight when it was interrupted."""
    db.rows(SQL["recover"], {"site": lease.key, "deaths": min(1, lease.deaths)})


def pick(
    db: Queryable, asked: Sequence[tuple[StartableKinds, int]], runs: Mapping[str, RunState]
) -> list[Candidate]:
    """Returns each site's first items, up to the count that is asked for."""
    if not asked:
        return []
    parameters = [wanted._asdict() | {"count": count} for wanted, count in asked]
    rows = db.rows(SQL["pick"], {"wanted": as_json(parameters)})
    items = [ItemRow(*row[: len(ItemRow._fields)]).item() for row in rows]
    stored = _may_be_stored(db, items, runs)
    needless = _needless_checks(db, [item for item in items if item.kind == "check"])
    return [
        Candidate(item, row.deaths, row.cookies, item.url in stored, (item.run_id, item.key) in needless)
        for row, item in zip(rows, items, strict=True)
    ]


def seconds_until_work(db: Queryable, asked: Sequence[StartableKinds]) -> dict[str, float]:
    """Returns, for each site that has an item to claim, how long until the first may be claimed."""
    if not asked:
        return {}
    rows = db.rows(SQL["next_ready"], {"wanted": as_json([wanted._asdict() for wanted in asked])})
    return {row.site: row.seconds for row in rows if row.seconds is not None}


def _may_be_stored(db: Queryable, items: Sequence[Item], runs: Mapping[str, RunState]) -> set[str]:
    """Returns the URLs that may have an earlier capture. In a dataset most have, so those are not looked up."""
    urls, by_id = set(), {}
    for item in items:
        if runs[item.run_id].plan.options.name:
            urls.add(item.url)
        else:
            by_id[document_id(item.url)] = item.url
    if by_id:
        urls.update(by_id[row.id] for row in db.rows(SQL["stored"], {"ids": list(by_id)}))
    return urls


def _needless_checks(db: Queryable, items: Sequence[Item]) -> set[tuple[str, str]]:
    """Returns the run and key of the checks whose URL the run has fetched already."""
    if not items:
        return set()
    checks = [
        {
            "run_id": item.run_id,
            "key": item.key,
            "page_key": Item(item.url).key,
            "document_id": document_id(item.url),
        }
        for item in items
    ]
    return {(row.run_id, row.key) for row in db.rows(SQL["needless_checks"], {"checks": as_json(checks)})}
