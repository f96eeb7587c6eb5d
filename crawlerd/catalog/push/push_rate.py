"""The cluster's turns to push, which are evenly spaced on the database's clock."""

from datetime import timedelta

from crawlerd.db.sql import Queryable, Statements

SQL = Statements(__file__)


def book(db: Queryable, count: int, per_second: float) -> list[float]:
    """Takes the next free turns, and returns the seconds until each."""
    gap = 1 / per_second
    [booked] = db.rows(SQL["book"], {"count": count, "gap": timedelta(seconds=gap)})
    return [booked.seconds_to_last - before_last * gap for before_last in reversed(range(count))]
