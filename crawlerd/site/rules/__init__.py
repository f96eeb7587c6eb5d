"""The formats of the web, as functions of values. Nothing here does I/O."""
