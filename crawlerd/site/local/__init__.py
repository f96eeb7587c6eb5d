"""The crawler that runs inside the caller's process."""
