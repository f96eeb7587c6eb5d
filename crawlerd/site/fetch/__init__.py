"""Fetching one URL politely. Start at `fetcher.py`."""
