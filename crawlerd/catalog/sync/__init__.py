"""The sync job, which makes Discovery match one catalog's newest verified entry."""
