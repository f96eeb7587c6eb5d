"""Whether a verified entry replaces the one that is stored for its catalog."""

from typing import NamedTuple

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Entry


class Stored(NamedTuple):
    entry_version: int
    retired: bool
    copy_version: int | None
    """The content version of the newest stored revision."""
    synced: bool


def supersedes(entry: Entry, stored: Stored | None) -> bool:
    """Whether an entry that differs from the stored one replaces it. Raises the Fault that refuses it."""
    if stored is None:
        return True
    if stored.retired:
        if entry.retired:
            return False
        raise Fault("relisted", "the catalog was retired and is listed again")
    if entry.retired:
        return True  # A tombstone counts even with a lower entryVersion, which some publishers write.
    if entry.version < stored.entry_version:
        expected = f"at least {stored.entry_version}"
        raise Fault("rollback", "entryVersion went down", expected=expected, found=entry.version)
    if stored.copy_version is not None and entry.content_version < stored.copy_version:
        expected = f"at least {stored.copy_version}"
        raise Fault(
            "rollback", "the content version went down", expected=expected, found=entry.content_version
        )
    return entry.version > stored.entry_version or not stored.synced
