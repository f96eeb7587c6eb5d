"""Stored revisions and the journal: writing, reading, exporting and pruning them."""
