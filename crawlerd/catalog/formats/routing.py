"""Which files to fetch: the routes that end at an entry's content version, the cheapest first."""

from collections.abc import Collection
from typing import NamedTuple

from crawlerd.catalog.formats import limits
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Entry, FileRef
from crawlerd.catalog.formats.revision import Chain, Revision

_REQUEST_COST = 16 * 1024
"""What one more request is worth, in bytes."""
_SHORT_CHAIN = 16


class Route(NamedTuple):
    from_copy: bool
    files: tuple[FileRef, ...]


class _Way(NamedTuple):
    """The cheapest known way to one version."""

    cost: int
    last_change: FileRef | None


def _cost(file: FileRef) -> int:
    return file.size + _REQUEST_COST


def chain(entry: Entry, start: int) -> tuple[FileRef, ...] | None:
    """The cheapest contiguous changes from `start` to the content version, if there are any."""
    best: dict[int | None, _Way] = {start: _Way(0, None)}
    for change in sorted(entry.changes, key=lambda each: each.from_version or 0):
        if change.from_version not in best or change.version <= (change.from_version or 0):
            continue
        cost = best[change.from_version].cost + _cost(change)
        if change.version not in best or cost < best[change.version].cost:
            best[change.version] = _Way(cost, change)
    if entry.content_version not in best:
        return None
    files: list[FileRef] = []
    step = best[entry.content_version].last_change
    while step:
        files.append(step)
        step = best[step.from_version].last_change
    return tuple(reversed(files))


def routes(entry: Entry, copy_version: int | None) -> list[Route]:
    if entry.latest and entry.latest.version > entry.content_version:
        message = (
            f"latest has version {entry.latest.version}, which no baseline or change of the entry reaches"
        )
        raise Fault("gap", message, url=entry.latest.url, found=f"content version {entry.content_version}")
    found = []
    if copy_version is not None and (changes := chain(entry, copy_version)) is not None:
        found.append(Route(True, changes))
    if entry.baseline and (changes := chain(entry, entry.baseline.version)) is not None:
        found.append(Route(False, (entry.baseline, *changes)))
    if entry.latest and entry.latest.version == entry.content_version:
        found.append(Route(False, (entry.latest,)))
    if not found:
        raise gap(entry)
    return sorted(found, key=lambda route: sum(map(_cost, route.files)))


def gap(entry: Entry) -> Fault:
    start = entry.baseline.version if entry.baseline else 0
    return Fault("gap", f"no chain of changes leads from baseline {start} to version {entry.content_version}")


def may_build_on(
    stored: Revision, snapshot_digest: str, entry: Entry, epoch: int, revoked: Collection[str]
) -> bool:
    """A revision is no starting point after a reset, a revocation of its keys, or a replacement of its files."""
    if stored.epoch != epoch or not stored.key_ids.isdisjoint(revoked):
        return False
    snapshots = entry.digests(None, stored.chain.snapshot_version)
    if snapshots and snapshot_digest not in snapshots:
        return (
            False  # A proof must start with a snapshot that the entry lists, if it lists one of that version.
        )
    before = _digests(stored.entry)
    return all(before.get(versions, digest) == digest for versions, digest in _digests(entry).items())


def _digests(entry: Entry) -> dict[tuple[int | None, int], str]:
    files = (entry.baseline, *entry.changes)
    return {(file.from_version, file.version): file.digest for file in files if file}


def is_outgrown(stored: Chain, entry: Entry) -> bool:
    """Whether a chain should give way to the entry's own baseline, though extending it is cheaper this once.

    A chain that never gave way would grow for ever, and one that starts with a copy would never be provable.
    """
    if stored.snapshot_version is None:
        return True
    if entry.baseline is None or entry.baseline.version <= stored.snapshot_version:
        return False
    if stored.length > limits.MAX_CHANGES_PER_ENTRY:
        return True
    return stored.length > _SHORT_CHAIN and stored.bytes > 2 * stored.snapshot_bytes


def routes_from(stored: Revision, entry: Entry) -> list[Route]:
    """The routes for a catalog whose stored revision may be built on."""
    found = routes(entry, stored.version)
    if not is_outgrown(stored.chain, entry):
        return found
    extending = [route for route in found if route.from_copy and route.files]
    others = [route for route in found if route not in extending]
    return others + extending
