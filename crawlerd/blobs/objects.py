"""What buckets and folders have in common."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from crawlerd.errors import CrawlerdError


class BucketUnavailable(CrawlerdError):
    """A bucket or folder cannot be used now. This says nothing about what it holds."""

    def __init__(self, location: str, cause: str) -> None:
        super().__init__(f"the body store {location} is unavailable: {cause}")


class StoredObject(NamedTuple):
    """One upload. Its name is never used again, so a delete that arrives late cannot hit a newer one."""

    location: str
    name: str
    size: int


class ObjectStore(Protocol):
    """Each method raises BucketUnavailable if it cannot do all that it was asked."""

    def write(self, name: str, content: bytes) -> None: ...

    def read(self, objects: Sequence[StoredObject]) -> list[bytes | None]:
        """Returns the contents in order, with None for an object that does not exist."""

    def delete(self, names: Sequence[str]) -> None:
        """An object that does not exist counts as deleted."""
