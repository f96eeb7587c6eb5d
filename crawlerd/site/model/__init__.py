"""The records that describe a fetched page. Nothing here does I/O."""
