"""Writes the proof of an exported catalog, and checks a folder of proofs offline.

catalogs.json                       lists each catalog with its `file` and its `proof`
NODE/CATALOG.json                   the catalog, which must be what the signed files fold to
NODE/CATALOG.proof/proof.json       lists the signed documents in order, each with its key record
NODE/CATALOG.proof/entry.json, 0000-baseline.json, 0001-change.json, key-1.json
"""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import cast, get_args

import orjson

from crawlerd.catalog.formats import fold, jsonio, proof
from crawlerd.catalog.formats.content import LISTS
from crawlerd.catalog.formats.delta import is_same
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Fields
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.proof import KeySource, Proved, Prover, Role, SignedDocument, SignedFile
from crawlerd.catalog.publisher.check import ProvedCatalog, Report
from crawlerd.catalog.publisher.folder import UntrustedFolder
from crawlerd.config.settings import MIB
from crawlerd.output_file import write_whole

LISTING = "catalogs.json"
CATALOG_FILES = "*-????????/*-????????.json"
_PROOF_FILES = "*-????????/*-????????.proof/*"
_MAX_LISTING_BYTES = 256 * MIB
_MAX_KEY_RECORD_BYTES = MIB
_MAX_CHAIN_FILES = 100_000


def write(
    folder: Path, catalog_file: PurePosixPath, entry: SignedDocument, chain: Sequence[SignedFile]
) -> PurePosixPath:
    """Writes the proof of the catalog in `catalog_file`, and returns the name of its `proof.json`."""
    proof_folder = catalog_file.with_suffix(".proof")
    (folder / proof_folder).mkdir(exist_ok=True)
    record_names: dict[bytes, str] = {}

    def save(name: str, signed: SignedDocument) -> Json:
        write_whole(folder / proof_folder / name, signed.raw)
        record_name = record_names.setdefault(signed.key_record, f"key-{len(record_names) + 1}.json")
        return {"file": name, "digest": proof.digest_of(signed.raw), "keyRecord": record_name}

    contents: Json = {"entry": save("entry.json", entry), "files": []}
    for position, file in enumerate(chain):
        saved = save(f"{position:04}-{file.role}.json", file.signed)
        contents["files"].append({"role": file.role, "url": file.url, **saved})
    for record, name in record_names.items():
        write_whole(folder / proof_folder / name, record)
    write_whole(folder / proof_folder / "proof.json", orjson.dumps(contents, option=orjson.OPT_INDENT_2))
    return proof_folder / "proof.json"


class ProofChecker:
    """Checks every catalog that a folder lists against its proof."""

    def __init__(self, folder: UntrustedFolder, key_source: KeySource, max_file_bytes: int) -> None:
        self._report = Report()
        self._folder = folder
        self._key_source = key_source
        self._max_file_bytes = max_file_bytes
        self._max_catalog_bytes = fold.size_limit(max_file_bytes)

    def check(self) -> Report:
        try:
            listed = self._listing()
        except Fault as fault:
            self._report.findings.append(("", fault.at(LISTING)))
            return self._report
        for item in listed:
            self._report.entries += 1
            catalog_id = ""
            try:
                fields = Fields(item, "[].")
                catalog_id = fields.identifier("catalogId")
                self._check_catalog(fields)
            except Fault as fault:
                self._report.findings.append((catalog_id, fault.at(LISTING)))
        if self._report.passed:
            self._warn_of_other_files()
        return self._report

    def _listing(self) -> list[object]:
        listed = jsonio.parse(self._folder.read(LISTING, _MAX_LISTING_BYTES))
        if not isinstance(listed, list) or not listed:
            raise Fault("bad_proof", "the file lists no catalog")
        return listed

    def _check_catalog(self, fields: Fields) -> None:
        if not fields.text("proof"):
            raise Fault("bad_proof", "the catalog was exported without a proof")
        node_id = fields.identifier("nodeId")
        prover = Prover(node_id, self._key_source)
        try:
            proved = self._prove(prover, fields.text("proof"))
        finally:
            self._report.keys |= prover.trusted
        _check_listing(fields, proved)
        self._check_catalog_file(fields.text("file"), proved.content)
        entry = proved.entry
        self._report.proved.append(
            ProvedCatalog(
                node_id, entry.catalog_id, entry.version, entry.content_version, fields.text("file")
            )
        )

    def _prove(self, prover: Prover, name: str) -> Proved:
        proof_folder = PurePosixPath(name).parent
        try:
            contents = Fields(jsonio.parse(self._folder.read(name, _MAX_LISTING_BYTES)))
            entry = self._signed(proof_folder, contents.part("entry"))
            return prover.prove(entry, self._chain(proof_folder, contents))
        except Fault as fault:
            raise fault.at(name) from None

    def _chain(self, proof_folder: PurePosixPath, contents: Fields) -> Iterator[SignedFile]:
        for item in contents.array("files", _MAX_CHAIN_FILES):
            fields = Fields(item, "files[].")
            role = fields.text("role")
            if role not in get_args(Role):
                raise fields.wrong("role", "baseline, latest or change")
            self._report.files += 1
            yield SignedFile(cast(Role, role), fields.text("url"), self._signed(proof_folder, fields))

    def _signed(self, proof_folder: PurePosixPath, fields: Fields) -> SignedDocument:
        """Reads a document and its key record. The digest catches edits that a signature ignores, such as spacing."""
        name = str(proof_folder / fields.text("file"))
        raw = self._folder.read(name, self._max_file_bytes)
        expected, found = fields.text("digest"), proof.digest_of(raw)
        if found != expected:
            raise Fault("bad_proof", "the file was altered", url=name, expected=expected, found=found)
        return SignedDocument(
            name, raw, self._folder.read(str(proof_folder / fields.text("keyRecord")), _MAX_KEY_RECORD_BYTES)
        )

    def _check_catalog_file(self, name: str, signed: Json) -> None:
        try:
            exported = proof.parse_plainly(self._folder.read(name, self._max_catalog_bytes + MIB))
        except Fault as fault:
            raise fault.at(name) from None
        if not is_same(exported, signed):
            message = "the catalog is not what the signed files give"
            raise Fault("bad_proof", message, url=name, found=_first_altered(exported, signed))

    def _warn_of_other_files(self) -> None:
        others = self._folder.unread(CATALOG_FILES, _PROOF_FILES)
        if others:
            message = f"no proof covers this file ({len(others)} in all)"
            self._report.findings.append(("", Fault("unproved_file", message, url=others[0])))


def _check_listing(fields: Fields, proved: Proved) -> None:
    facts = [
        ("catalogId", proved.entry.catalog_id, fields.get("catalogId")),
        ("entryVersion", proved.entry.version, fields.count("entryVersion")),
        ("version", proved.entry.content_version, fields.count("version")),
    ]
    for name, signed, listed in facts:
        if listed != signed:
            raise Fault("bad_proof", f"{name} is not the signed entry's", expected=signed, found=listed)


def _first_altered(exported: Json, signed: Json) -> str:
    """Names the first field or item that differs."""
    for name in signed | exported:
        found, expected = exported.get(name), signed.get(name)
        if is_same(found, expected):
            continue
        if name in LISTS and isinstance(found, list) and expected:
            for found_item, expected_item in zip(found, expected, strict=False):
                if not is_same(found_item, expected_item):
                    return f"{name} {expected_item['id']} differs"
        return f"{name} differs"
    return ""
