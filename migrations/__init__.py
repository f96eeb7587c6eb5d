"""Numbered migrations, applied in order in one transaction, and never edited once released.

A migration is `NNNN_name.sql`, `NNNN_name.py` with a function `migrate(session)`, or both, and then the SQL runs
first. A Python step converts stored rows. It imports nothing of crawlerd, because that code changes later.
`schema.sql` is not a migration: it shows the result of them all.
"""
