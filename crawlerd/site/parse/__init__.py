"""Reading HTML: links, metadata and structured data."""
