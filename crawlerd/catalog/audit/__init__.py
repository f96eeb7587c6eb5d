"""The audit, which compares what buyers see with what Discovery acknowledged."""
