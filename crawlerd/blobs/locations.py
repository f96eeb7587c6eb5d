"""From a location, as `webBodyStore` and the rows spell it, to the store that it names."""

from crawlerd.blobs.bucket import Bucket
from crawlerd.blobs.folder import FolderStore
from crawlerd.blobs.objects import ObjectStore


def is_bucket(location: str) -> bool:
    return location.startswith(("s3://", "gs://"))


def store_at(location: str) -> ObjectStore:
    return Bucket(location) if is_bucket(location) else FolderStore(location)
