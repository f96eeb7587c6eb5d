"""Listing a network's indexes, and polling each index for changed entries."""
