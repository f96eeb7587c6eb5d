"""Bytes addressed by their SHA-256, so that equal bytes are stored once."""

from crawlerd.blobs.store import (
    Blobs,
    MissingBlob,
    Packed,
    Reference,
    collect,
    keep,
    pack,
    put,
    refer,
    release,
)

__all__ = [
    "Blobs",
    "MissingBlob",
    "Packed",
    "Reference",
    "collect",
    "keep",
    "pack",
    "put",
    "refer",
    "release",
]
