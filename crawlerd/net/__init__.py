"""Outbound HTTP: the address guard, deadlines and capped decompression."""
