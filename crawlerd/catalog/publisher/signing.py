"""Makes the signed files and index entries of a publisher. No I/O."""

import base64
import gzip
import hashlib
import re
from typing import NamedTuple

from nacl.signing import SigningKey

from crawlerd.catalog.formats import canonical, delta, jsonio, verify
from crawlerd.catalog.formats.content import LISTS, read_change
from crawlerd.catalog.formats.fold import fold
from crawlerd.catalog.formats.index import Fields, read_entry
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.keys import PublicKey

_MOST_CHANGES = 500
_LARGEST_PLAIN_FILE = 1_000_000


class SignedFile(NamedTuple):
    name: str
    """Its path in the folder. It holds a part of the digest, so that no file is ever replaced."""
    served: bytes
    unpacked_size: int
    listing: Json


class Version(NamedTuple):
    """An unsigned entry, and the file that it adds, if any."""

    entry: Json
    file: SignedFile | None = None


def is_same_catalog(one: Json, other: Json) -> bool:
    """The order of items does not count, as in Discovery."""
    difference = delta.compare(one, other)
    return one.keys() == other.keys() and not any(
        (*difference.resources, *difference.offers, difference.fields)
    )


class FileSigner(NamedTuple):
    key: SigningKey
    key_id: str
    base_url: str

    def sign(self, document: Json, **more: str) -> Json:
        """The reference form equals RFC 8785's unless the text has one of a few characters, such as `&`."""
        value = base64.b64encode(self.key.sign(canonical.reference_form(document)).signature).decode()
        return document | {"signature": {"keyId": self.key_id, **more, "value": value}}

    def has_signed(self, entry: Json) -> bool:
        """Returns whether a signed entry is this key's, under this id, and lists its files at this address."""
        key_id, signature, unsigned = verify.read_signature(entry)
        key = PublicKey(bytes(self.key.verify_key))
        url = Fields(entry).part("baseline").text("url")
        return (
            key_id == self.key_id
            and (not url or url.startswith(f"{self.base_url}catalogs/"))
            and any(verify.is_signed(each, signature, key) for each in canonical.signing_inputs(unsigned))
        )

    def with_baseline(self, entry: Json, content: Json) -> Version:
        version = read_entry(entry).content_version + 1 if "baseline" in entry else 1
        file = self._file(
            {"catalogId": entry["catalogId"], "version": version, "catalog": content}, f"v{version}"
        )
        kept = {key: value for key, value in entry.items() if key not in ("changes", "latest")}
        return Version(kept | {"baseline": {"version": version} | file.listing}, file)

    def with_content(self, entry: Json, old: Json, new: Json) -> Version:
        """Adds a change file, or a baseline if a change cannot say it or a crawler would then read more."""
        if is_same_catalog(old, new):
            return Version(entry)
        version, changes = read_entry(entry).content_version, entry.get("changes", [])
        span = {"fromVersion": version, "toVersion": version + 1}
        change = _change(old, new)
        if len(changes) < _MOST_CHANGES and is_same_catalog(fold([old, read_change(Fields(change))]), new):
            file = self._file({"catalogId": entry["catalogId"]} | span | change, f"v{version + 1}.changes")
            if len(file.served) + sum(each["size"] for each in changes) < entry["baseline"]["size"]:
                kept = {key: value for key, value in entry.items() if key != "latest"}
                return Version(kept | {"changes": [*changes, span | file.listing]}, file)
        return self.with_baseline(entry, new)

    def _file(self, document: Json, label: str) -> SignedFile:
        text = jsonio.dump(self.sign(document, canonicalization="JCS"))
        digest = hashlib.sha256(text).hexdigest()
        stem = re.sub("[^a-z0-9]+", "-", document["catalogId"].rpartition("/")[2].lower())[:50].strip("-")
        name, served = f"catalogs/{stem or 'catalog'}.{label}.{digest[:16]}.json", text
        if len(text) > _LARGEST_PLAIN_FILE:
            name, served = f"{name}.gz", gzip.compress(text, 6, mtime=0)
        listing = {"url": self.base_url + name, "size": len(served), "digest": f"sha-256:{digest}"}
        return SignedFile(name, served, len(text), listing)


def _change(old: Json, new: Json) -> Json:
    difference = delta.compare(old, new)
    change: Json = {"catalog": {key: new[key] for key in difference.fields if key in new}}
    for name, edit in zip(LISTS, (difference.resources, difference.offers), strict=True):
        items = delta.by_id(new, name)
        change[name] = {
            "upserts": [items[each] for each in (*edit.added, *edit.changed)],
            "removals": edit.removed,
        }
    return change
