"""A frontier and a store in Postgres, which several processes can share."""

from crawlerd.site.postgres.frontier import PostgresFrontier
from crawlerd.site.postgres.store import PostgresStore

__all__ = ["PostgresFrontier", "PostgresStore"]
