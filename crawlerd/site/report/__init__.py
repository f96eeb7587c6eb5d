"""A run's counts, its result and its broken links. Nothing here does I/O."""
