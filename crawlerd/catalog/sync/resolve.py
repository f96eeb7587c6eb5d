"""Makes a revision of an entry: it fetches and verifies the files, folds them, and finds what changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from crawlerd import blobs as blob_store
from crawlerd.blobs import Blobs, MissingBlob
from crawlerd.catalog.archive import derive, entry_parts, excerpts, revisions
from crawlerd.catalog.archive import items as item_store
from crawlerd.catalog.archive.derive import Derived
from crawlerd.catalog.archive.revisions import NewFile, NewRevision
from crawlerd.catalog.clients.download import Download, Downloader, Spool
from crawlerd.catalog.clients.keyring import BatchKeyring
from crawlerd.catalog.clients.memory import Reservation
from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.formats import fold, routing, verify
from crawlerd.catalog.formats.content import Change
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import FileRef
from crawlerd.catalog.formats.keys import KeyStatus, id_in_registry
from crawlerd.catalog.formats.revision import Chain, Revision, SignedEntry
from crawlerd.catalog.push import lint
from crawlerd.catalog.sync.facts import Facts
from crawlerd.db.batch import side_by_side
from crawlerd.db.database import Database
from crawlerd.errors import without_traceback

_KEEP_SECONDS = 86400
_FILES_PER_WRITE = 20


class Retired(Exception):
    """A verified `latest` carries a tombstone."""


class Resolved(NamedTuple):
    new: NewRevision
    derived: Derived
    keys: dict[str, KeyStatus]
    warnings: list[Fault]


@dataclass
class KeptFiles:
    """The digests of files that an earlier attempt fetched before a transient fault. They are kept as blobs."""

    digests: set[str] = field(default_factory=set)
    grew: bool = False

    @property
    def memo(self) -> list[str] | None:
        return sorted(self.digests) or None

    def clear(self) -> None:
        self.digests.clear()


class _Verified(NamedTuple):
    link: fold.Link
    key_id: str
    file: NewFile
    length: int


class _Attempt(NamedTuple):
    facts: Facts
    source: SignedEntry
    keyring: BatchKeyring
    kept: KeptFiles
    memory: Reservation


class Resolver:
    def __init__(
        self,
        downloader: Downloader,
        registry: Registry,
        database: Database,
        blobs: Blobs,
        max_file_bytes: int,
    ) -> None:
        self._downloader = downloader
        self._registry = registry
        self._database = database
        self._blobs = blobs
        self._max_file_bytes = max_file_bytes

    async def resolve(
        self, facts: Facts, source: SignedEntry, kept: KeptFiles, memory: Reservation
    ) -> Resolved | None:
        """Makes the entry's revision, or returns None if that is stored. Its content stays reserved in `memory`."""
        stored = facts.readable_revision
        if stored and routing.may_build_on(
            stored, facts.snapshot_digest, source.entry, source.epoch, facts.revoked_keys
        ):
            if facts.is_of_entry(stored):
                return None
            routes = routing.routes_from(stored, source.entry)
        else:
            routes = routing.routes(source.entry, None)
        attempt = _Attempt(
            facts,
            source,
            BatchKeyring(self._registry, facts.node_id, facts.key_statuses),
            kept,
            memory,
        )
        faults: list[Fault] = []
        for route in routes:
            failed_urls = {fault.url for fault in faults}
            if any(file.url in failed_urls for file in route.files):
                continue
            try:
                resolved = await self._follow(attempt, route)
            except Fault as fault:
                memory.close()
                if fault.code == "registry_unavailable":
                    raise
                faults.append(without_traceback(fault))
                continue
            return resolved._replace(warnings=[*_fallback_warnings(faults), *resolved.warnings])
        raise _fault_to_report(faults)

    async def _follow(self, attempt: _Attempt, route: routing.Route) -> Resolved:
        base = attempt.facts.newest if route.from_copy else None
        files = await self._verified_files(attempt, route)
        derived = await self._derive(attempt, base, files)
        fold.check_size(derived.size, "the catalog with its changes", self._max_file_bytes)
        revision = _revision(attempt, base, route, files, derived)
        parts = entry_parts.split(revision.entry_text, revision.number, attempt.facts.newest)
        if parts.changes:
            revision = replace(revision, changes=parts.changes)
        new = NewRevision(
            revision,
            [each.file for each in files],
            derived.edits,
            derived.item_changes,
            attempt.facts.has_lost_content,
            parts,
        )
        keys = {
            attempt.keyring.name(each.key_id): KeyStatus.of(attempt.keyring.key(each.key_id))
            for each in files
        }
        entry = attempt.source.entry
        warnings = lint.for_type(derived.warnings, is_master=entry.catalog_type == "MASTER")
        return Resolved(new, derived, keys, [*warnings, *lint.entry_warnings(entry)])

    async def _verified_files(self, attempt: _Attempt, route: routing.Route) -> list[_Verified]:
        """Downloads all of the route's files, and only then reserves the memory to parse and verify them."""
        with Spool() as spool:
            downloads: list[Download] = []
            try:
                if route.files:
                    await side_by_side(self._fetch_all, attempt, route, spool, downloads)
                size = sum(each.length for each in downloads)
                await attempt.memory.resize(size + _stored_bytes_needed(attempt.facts, route))
                pairs = zip(route.files, downloads, strict=True)
                return [
                    await attempt.keyring.run(partial(self._verify, attempt, *pair, spool)) for pair in pairs
                ]
            except Fault as fault:
                if fault.transient:
                    await side_by_side(self._keep, downloads, spool, attempt.kept)
                raise

    def _fetch_all(
        self, attempt: _Attempt, route: routing.Route, spool: Spool, downloads: list[Download]
    ) -> None:
        """Adds to `downloads` as it goes, so that the caller can keep them after a fault."""
        for file in route.files:
            downloads.append(self._fetch(file, spool, attempt.kept))
        attempt.keyring.fetch(
            id_in_registry(attempt.source.key_id)
        )  # The files nearly always have the entry's key.

    def _fetch(self, file: FileRef, spool: Spool, kept: KeptFiles) -> Download:
        download = self._read_kept(file, spool, kept) or self._downloader.fetch(file.url, spool)
        try:
            verify.check_digest(download.sha256, file, lambda: spool.read(download))
            fold.check_size(download.start + download.length, "the chain of files", self._max_file_bytes)
        except Fault as fault:
            raise fault.at(file.url) from None
        return download

    def _read_kept(self, file: FileRef, spool: Spool, kept: KeptFiles) -> Download | None:
        digest = file.digest.removeprefix("sha-256:")
        if digest not in kept.digests:
            return None
        try:
            return spool.add(*self._blobs.get([bytes.fromhex(digest)]))
        except MissingBlob:
            kept.digests.remove(digest)
            return None

    def _keep(self, downloads: Sequence[Download], spool: Spool, kept: KeptFiles) -> None:
        """Keeps downloads with the right digests as blobs. The next attempt still checks their signatures."""
        fresh = [each for each in downloads if each.sha256 not in kept.digests]
        for start in range(0, len(fresh), _FILES_PER_WRITE):
            batch = fresh[start : start + _FILES_PER_WRITE]
            blob_store.keep(
                self._database, [blob_store.pack(spool.read(each)) for each in batch], _KEEP_SECONDS
            )
            kept.digests.update(each.sha256 for each in batch)
            kept.grew = True

    def _verify(self, attempt: _Attempt, file: FileRef, download: Download, spool: Spool) -> _Verified:
        raw = spool.read(download)
        try:
            verified = verify.verify_file(raw, file, attempt.source.entry, attempt.keyring)
        except Fault as fault:
            raise fault.at(file.url) from None
        link = verified.link
        if link is None:
            raise Retired
        key_record = attempt.keyring.key(verified.key_id).record
        return _Verified(
            link, verified.key_id, NewFile(file.role, file.url, key_record, blob_store.pack(raw)), len(raw)
        )

    async def _derive(self, attempt: _Attempt, base: Revision | None, files: list[_Verified]) -> Derived:
        facts, links = attempt.facts, [each.link for each in files]
        if base and not files:
            return derive.unchanged(base)
        if base and facts.is_itemised:
            if derived := self._derive_from_items(base, links):
                return derived
            await attempt.memory.resize(base.chain.bytes + sum(each.length for each in files))
        now = datetime.now(UTC)
        if facts.readable_revision is None:
            return derive.first(fold.fold(links), now)
        old = revisions.content(self._database, self._blobs, facts.readable_revision)
        new = fold.fold([old, *links])
        return derive.from_whole(old, new, now, is_itemised=facts.is_itemised, by_changes=base is not None)

    def _derive_from_items(self, base: Revision, links: list[fold.Link]) -> Derived | None:
        changes = [each for each in links if isinstance(each, Change)]
        touched = excerpts.touched_by(changes)
        if touched is None:
            return None
        excerpt = item_store.excerpt(self._database, base, touched)
        return derive.from_excerpt(base, excerpt, changes, datetime.now(UTC)) if excerpt else None


def _stored_bytes_needed(facts: Facts, route: routing.Route) -> int:
    """How much of the stored content must be in memory beside the route's files."""
    if facts.readable_revision is None or not route.files:
        return 0
    if route.from_copy and facts.is_itemised:
        return 0  # The item rows are usually read instead.
    return facts.readable_revision.chain.bytes


def _fault_to_report(faults: list[Fault]) -> Fault:
    """The first route's fault. A race on `latest` ends by itself, so any other fault is preferred."""
    for fault in faults:
        if fault.code != "latest_race":
            return fault
    return faults[0]


def _fallback_warnings(faults: list[Fault]) -> list[Fault]:
    return [
        Fault("other_route", f"other files stood in for this one ({fault.code})", url=fault.url)
        for fault in faults
        if fault.code != "latest_race"
    ]


def _revision(
    attempt: _Attempt, base: Revision | None, route: routing.Route, files: list[_Verified], derived: Derived
) -> Revision:
    facts, source = attempt.facts, attempt.source
    number = (facts.newest.number if facts.newest else facts.last_number) + 1
    added_bytes = sum(each.length for each in files)
    key_ids = frozenset(attempt.keyring.name(each.key_id) for each in files)
    if base:
        chain = base.chain._replace(
            length=base.chain.length + len(files), bytes=base.chain.bytes + added_bytes
        )
        key_ids |= base.key_ids
    else:
        chain = Chain(number, len(files), added_bytes, route.files[0].version, files[0].length)
    return Revision(
        catalog=facts.id,
        number=number,
        epoch=source.epoch,
        entry_text=source.text,
        key_record=source.key_record,
        version=source.entry.content_version,
        chain=chain,
        key_ids=key_ids,
        inner_id=derived.inner_id,
        size=derived.size,
        provider_id=derived.provider_id,
    )
