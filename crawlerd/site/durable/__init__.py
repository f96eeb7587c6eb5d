"""Runs that live in Postgres and are worked on by the fetcher pool, one leased site at a time."""

VISIT = "visit"
NOTIFY = "notify"
LINKS = "links"
