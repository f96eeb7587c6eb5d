"""A page's main content, as Markdown or text."""
