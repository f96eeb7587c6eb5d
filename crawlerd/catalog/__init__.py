"""Catalog sync: three jobs, which join the rules to the outside services and the store."""
