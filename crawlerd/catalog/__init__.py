"""Catalog sync: rules without I/O first, then the services, the stores and the jobs."""
