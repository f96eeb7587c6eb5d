"""The HTTP API and the console. They read the database and queue jobs, and never crawl."""
