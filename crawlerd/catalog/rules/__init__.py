"""The rules of catalog sync, as functions of values. Nothing here does I/O."""
