"""Decides which entries of a published folder change, and how."""

from datetime import UTC, datetime
from typing import NamedTuple

from crawlerd.catalog.formats.index import Fields
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.keys import PublicKey
from crawlerd.catalog.publisher.published import PublishedFolder
from crawlerd.catalog.publisher.signing import FileSigner, Version
from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.text import format_time


class Edit(NamedTuple):
    """What to do to one catalog."""

    catalog_id: str | None
    content: Json | None
    fields: Json
    """The entry's fields to set."""
    retires: bool
    allows_removals: bool


def next_versions(
    folder: PublishedFolder, edit: Edit, signer: FileSigner, keys: list[PublicKey]
) -> dict[str, Version]:
    """Returns the entries that change, each with its next entryVersion."""
    catalog_id = edit.catalog_id
    if catalog_id is None and (edit.fields or edit.retires):
        if len(folder.entries) != 1 or edit.retires:
            raise ConfigError(["give --catalog, to say which catalog is meant"])
        [catalog_id] = folder.entries
    if edit.content is None and catalog_id not in folder.entries and (catalog_id or not folder.entries):
        raise ConfigError([f"give a source file, since the folder has no catalog {catalog_id or 'yet'}"])
    stale = [name for name, entry in folder.entries.items() if not signer.has_signed(entry)]
    versions = {}
    for name in dict.fromkeys([*stale, *filter(None, [catalog_id])]):
        entry, old = (
            folder.read(name, keys)
            if name in folder.entries
            else ({"catalogId": name, "entryVersion": 0}, None)
        )
        own_edit = edit if name == catalog_id else Edit(name, None, {}, False, False)
        version = _next_version(entry, old, own_edit, signer, afresh=name in stale)
        if version.entry != entry or name in stale:
            versions[name] = version._replace(
                entry=version.entry | {"entryVersion": Fields(entry).version("entryVersion") + 1}
            )
    return versions


def _next_version(entry: Json, old: Json | None, edit: Edit, signer: FileSigner, *, afresh: bool) -> Version:
    if entry.get("retiredAt"):
        if not edit.retires and (edit.content or edit.fields):
            raise CrawlerdError(
                f"{entry['catalogId']} is retired, which is final; publish under another --catalog"
            )
        return Version(entry)
    if edit.retires:
        return Version({"catalogId": entry["catalogId"], "retiredAt": format_time(datetime.now(UTC))})
    new = edit.content or old
    assert new is not None
    if old and not edit.allows_removals:
        _refuse_most_removals(old, new)
    if old is None or afresh:
        return signer.with_baseline(entry | edit.fields, new)
    return signer.with_content(entry | edit.fields, old, new)


def _refuse_most_removals(old: Json, new: Json) -> None:
    for name in ("resources", "offers"):
        before, after = ({item["id"] for item in each.get(name, ())} for each in (old, new))
        if len(before - after) * 2 > len(before):
            raise CrawlerdError(
                f"this would remove {len(before - after)} of {len(before)} {name}; --allow-removals lets it"
            )
