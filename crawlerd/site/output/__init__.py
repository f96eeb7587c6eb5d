"""Writing documents as JSON Lines, Markdown, WARC or WACZ."""
