"""The HTTP API: it reads state and inserts jobs, and never crawls."""
