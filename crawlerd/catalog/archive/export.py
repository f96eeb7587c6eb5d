"""Writes stored revisions into a folder, each as one catalog file and if asked with its proof."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import orjson

from crawlerd.blobs import Blobs, MissingBlob
from crawlerd.catalog.archive import proof_files, revisions
from crawlerd.catalog.archive.reads import ArchivedCatalog
from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.formats.content import is_valid_at
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.proof import Prover, SignedDocument, SignedFile, key_in_record
from crawlerd.catalog.formats.revision import Revision
from crawlerd.db.database import Database
from crawlerd.errors import CrawlerdError
from crawlerd.ids import fingerprint
from crawlerd.output_file import write_whole


class Incomplete(CrawlerdError):
    """One catalog, or its proof, cannot be written. The export goes on with the other catalogs."""


def file_name(identifier: str) -> str:
    """A safe file name for an id. The hash separates ids that are truncated or differ only in letter case."""
    return f"{quote(identifier, safe='').replace('%', '_').lstrip('.-')[:100]}-{fingerprint(identifier)[:8]}"


class CatalogExport:
    def __init__(self, database: Database, folder: Path, *, with_proofs: bool) -> None:
        self.listed: list[Json] = []
        self._database = database
        self._blobs = Blobs(database)
        self._folder = folder
        self._with_proofs = with_proofs

    def add(self, catalog: ArchivedCatalog, number: int, extra_fields: Json) -> None:
        """Writes one revision, and lists it with `extra_fields`. A catalog that cannot be proved is still written."""
        pruned = Incomplete(f"revision {number} of {catalog.catalog_id} was pruned just now")
        revision = revisions.load(self._database, catalog.id, number)
        if revision is None:
            raise pruned
        try:
            self._write(catalog, revision, extra_fields)
        except MissingBlob:
            raise pruned from None

    def was_valid(self, catalog: ArchivedCatalog, number: int | None, at: datetime) -> bool:
        """Whether the time lies within the revision's `validity`. True if the revision is not stored."""
        revision = revisions.load(self._database, catalog.id, number) if number else None
        with suppress(MissingBlob):
            return revision is None or is_valid_at(
                revisions.content(self._database, self._blobs, revision), at
            )
        return True

    def _write(self, catalog: ArchivedCatalog, revision: Revision, extra_fields: Json) -> None:
        content = revisions.content(self._database, self._blobs, revision)
        name = PurePosixPath(file_name(catalog.node_id), f"{file_name(catalog.catalog_id)}.json")
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_whole(self._folder / name, jsonio.dump(content, orjson.OPT_APPEND_NEWLINE))
        listing_item = {
            "nodeId": catalog.node_id,
            "catalogId": catalog.catalog_id,
            "state": catalog.state,
            "entryVersion": revision.entry.version,
            "version": revision.version,
            "file": str(name),
            "revision": revision.number,
            **extra_fields,
        }
        self.listed.append(listing_item)
        if self._with_proofs:
            entry, chain = self._evidence(catalog, revision)
            listing_item["proof"] = str(proof_files.write(self._folder, name, entry, chain))

    def finish(self) -> Path:
        """Writes the list of catalogs, and returns its path."""
        self._folder.mkdir(parents=True, exist_ok=True)
        listing = self._folder / proof_files.LISTING
        write_whole(listing, orjson.dumps(self.listed, option=orjson.OPT_INDENT_2))
        return listing

    def leftovers(self) -> list[Path]:
        """Files left by earlier exports. They are kept, since one may be the last copy of a retired catalog."""
        written = {self._folder / each["file"] for each in self.listed}
        return sorted(set(self._folder.glob(proof_files.CATALOG_FILES)) - written)

    def _evidence(
        self, catalog: ArchivedCatalog, revision: Revision
    ) -> tuple[SignedDocument, list[SignedFile]]:
        """The signed entry and files, verified again so that an invalid proof is never exported."""
        prefix = f"revision {revision.number} of {catalog.catalog_id} cannot be proved"
        too_old = Incomplete(
            f"{prefix}: it was stored before crawlerd kept signed files and key records."
            " The catalog's next edit downloads its baseline and can be proved."
        )
        if revision.key_record is None:
            raise too_old
        entry = SignedDocument("the entry", revision.entry_text.encode(), revision.key_record.encode())
        chain = []
        for file in revisions.files(self._database, self._blobs, revision):
            if file.role == "copy" or file.key_record is None:
                raise too_old
            chain.append(
                SignedFile(file.role, file.url, SignedDocument(file.url, file.raw, file.key_record.encode()))
            )
        try:
            Prover(catalog.node_id, key_in_record).prove(entry, chain)
        except Fault as fault:
            raise Incomplete(f"{prefix}: {fault.message} ({fault.shown_url})") from None
        return entry, chain
