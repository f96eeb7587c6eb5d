"""Counts the takedowns of the last hour over all nodes, and has the brake judge each new one."""

from collections.abc import Sequence
from typing import NamedTuple

from crawlerd.catalog.sync import brake
from crawlerd.catalog.sync.facts import Takedown
from crawlerd.catalog.sync.goal import OffSaleCause
from crawlerd.db.sql import Queryable, Statements, as_json

SQL = Statements(__file__)


class Due(NamedTuple):
    catalog: str
    node_id: str
    cause: str


def judge(db: Queryable, batch: Sequence[Due], max_percent: float) -> list[Takedown]:
    """Has the brake judge each takedown. Call it in a transaction: a lock makes the limit hold across fetchers."""
    db.rows(SQL["lock"])
    [counts] = db.rows(
        SQL["count"],
        {"new": len(batch), "always_allowed": brake.ALWAYS_ALLOWED, "revoked": OffSaleCause.REVOKED.value},
    )
    revoking, judged = counts.revoking, []
    for position, each in enumerate(batch, start=1):
        state = brake.admit(counts.due + position, counts.on_sale or 0, max_percent)
        if each.cause == OffSaleCause.REVOKED:
            revoking = list(dict.fromkeys([*revoking, each.node_id]))[: brake.REVOKING_PUBLISHERS]
            state = "allowed" if each.node_id in revoking else state
        judged.append(Takedown(state, each.cause))
    rows = [{"catalog": due.catalog, **verdict._asdict()} for due, verdict in zip(batch, judged, strict=True)]
    db.rows(SQL["add"], {"takedowns": as_json(rows)})
    return judged


def end(db: Queryable, catalogs: Sequence[str]) -> None:
    if catalogs:
        db.rows(SQL["end"], {"catalogs": list(catalogs)})


def prune(db: Queryable, limit: int) -> int:
    return len(db.rows(SQL["prune"], {"limit": limit}))
