"""Which files to fetch: the routes that end at an entry's content version, the cheapest first."""

from collections.abc import Collection
from typing import NamedTuple

from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.wire import Entry, FileRef

_REQUEST_COST = 16 * 1024
"""What one more request is worth, in bytes."""


class Route(NamedTuple):
    from_copy: bool
    files: tuple[FileRef, ...]


def _cost(file: FileRef) -> int:
    return file.size + _REQUEST_COST


def chain(entry: Entry, start: int) -> tuple[FileRef, ...] | None:
    """The cheapest contiguous changes from `start` to the content version, if there are any."""
    best: dict[int | None, tuple[int, FileRef | None]] = {start: (0, None)}
    for change in sorted(entry.changes, key=lambda each: each.from_version or 0):
        if change.from_version in best and change.version > (change.from_version or 0):
            cost = best[change.from_version][0] + _cost(change)
            if change.version not in best or cost < best[change.version][0]:
                best[change.version] = (cost, change)
    if entry.content_version not in best:
        return None
    files: list[FileRef] = []
    step = best[entry.content_version][1]
    while step:
        files.append(step)
        step = best[step.from_version][1]
    return tuple(reversed(files))


def routes(entry: Entry, copy_version: int | None) -> list[Route]:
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


def trusts_copy(made_under: Entry, key_ids: Collection[str], entry: Entry, revoked: Collection[str]) -> bool:
    """A copy is no starting point once a key that signed it is revoked, or a file it came from was replaced."""
    if any(key_id in revoked for key_id in key_ids):
        return False

    def digests(of: Entry) -> dict[tuple[int | None, int], str]:
        return {(file.from_version, file.version): file.digest for file in (of.baseline, *of.changes) if file}

    before = digests(made_under)
    return all(before.get(versions, digest) == digest for versions, digest in digests(entry).items())
