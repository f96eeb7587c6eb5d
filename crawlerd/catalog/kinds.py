"""The names of catalog sync's job kinds, and the tables that a dry run copies."""

LIST = "list"
POLL = "poll"
SYNC = "sync"
RECHECK = "recheck"
KINDS = (LIST, POLL, SYNC, RECHECK)
"""The kinds that `crawlerd sync` runs to their end."""
AUDIT = "audit"

STATE_TABLES = (
    "job",
    "chore",
    "network",
    "member",
    "catalog_index",
    "lister",
    "signing_key",
    "catalog",
    "listing",
    "revision",
    "chain_file",
    "listed_change",
    "claim",
    "target",
    "delivery",
    "block",
    "footprint",
    "provider",
    "link",
    "takedown",
    "audit",
)
"""The tables that decide what a sync does; the others record what it did, or can be built again."""
