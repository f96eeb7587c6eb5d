"""Requests to the registry and to publishers' hosts, and Beckn's HTTP signatures."""
