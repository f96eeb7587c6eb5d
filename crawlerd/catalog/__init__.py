"""Catalog sync: the list, poll, sync and audit jobs, which join the rules to the outside services and the store."""
