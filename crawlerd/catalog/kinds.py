"""Catalog sync's SQL, one module for each job or reader."""

LIST = "list"
POLL = "poll"
SYNC = "sync"
KINDS = (LIST, POLL, SYNC)
"""The jobs of a pass."""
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
    "revision",
    "chain_file",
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
