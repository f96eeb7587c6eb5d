"""URLs, content types, encodings, robots.txt and sitemaps. Nothing here does I/O."""
