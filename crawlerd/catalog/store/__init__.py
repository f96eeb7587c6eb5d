"""Catalog sync's SQL, one module for each job or reader."""

LIST = "list"
POLL = "poll"
SYNC = "sync"
KINDS = (LIST, POLL, SYNC)
