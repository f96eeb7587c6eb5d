"""Bytes addressed by their SHA-256, so that equal bytes are stored once, in Postgres or in a bucket."""

from crawlerd.blobs.body_store import BodyStore
from crawlerd.blobs.expiry import chores, expire, job_kinds
from crawlerd.blobs.objects import BucketUnavailable
from crawlerd.blobs.store import Blobs, MissingBlob, Packed, Reference, keep, pack, put, refer, release

__all__ = [
    "Blobs",
    "BodyStore",
    "BucketUnavailable",
    "MissingBlob",
    "Packed",
    "Reference",
    "chores",
    "expire",
    "job_kinds",
    "keep",
    "pack",
    "put",
    "refer",
    "release",
]
