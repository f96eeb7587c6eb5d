"""The processes of a node: supervisor, fetchers and leader."""
