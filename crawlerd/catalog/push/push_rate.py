"""Reserves the times of the whole cluster's pushes, evenly spaced on the database's clock."""

from datetime import timedelta

from crawlerd.db.sql import Queryable, Statements

SQL = Statements(__file__)


def book(db: Queryable, count: int, per_second: float, *, is_urgent: bool) -> list[float]:
    """Reserves the next free times, and returns the seconds until each. Returns none if the caller must try again."""
    gap = 1 / per_second
    wanted = {"count": count, "gap": timedelta(seconds=gap), "is_urgent": is_urgent}
    return [
        booked.seconds_to_last - before_last * gap
        for booked in db.rows(SQL["book"], wanted)
        for before_last in reversed(range(count))
    ]
