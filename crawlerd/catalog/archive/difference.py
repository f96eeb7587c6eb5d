"""What differs between two revisions, item by item and field by field, for a person to read."""

from collections.abc import Iterator
from itertools import islice
from os.path import commonprefix
from typing import Literal, NamedTuple

from crawlerd.catalog.formats import delta
from crawlerd.catalog.formats.content import LISTS
from crawlerd.catalog.formats.jsonio import Json, dump

MAX_FIELDS = 20
MAX_VALUE_LENGTH = 300
_CONTEXT_LENGTH = 40
_ABSENT = object()
_FILE_FIELDS = ("baseline", "changes", "latest", "signature")


class Field(NamedTuple):
    """The values are JSON, or None where the field is absent."""

    path: str
    before: str | None
    after: str | None


class ItemDifference(NamedTuple):
    subject: str
    """`entry`, `catalog`, `resource` or `offer`."""
    id: str
    before: Json | None
    after: Json | None

    @property
    def verb(self) -> Literal["added", "changed", "removed"]:
        if self.before is None:
            return "added"
        return "removed" if self.after is None else "changed"

    def fields(self) -> list[Field]:
        """The fields that differ, up to MAX_FIELDS + 1, so that a caller can tell that there are more."""
        return list(islice(_fields("", self.before or {}, self.after or {}), MAX_FIELDS + 1))


def of_entries(old: Json, new: Json) -> list[ItemDifference]:
    """Compares two index entries, except for their files and signatures, which differ after every edit."""
    return _if_changed("entry", _without(old, _FILE_FIELDS), _without(new, _FILE_FIELDS))


def of_catalogs(old: Json, new: Json) -> list[ItemDifference]:
    """Compares two catalogs, ignoring the order of resources and offers."""
    changes = _if_changed("catalog", _without(old, LISTS), _without(new, LISTS))
    found = delta.compare(old, new)
    for subject, ids in (("resource", found.resources), ("offer", found.offers)):
        before, after = delta.by_id(old, f"{subject}s"), delta.by_id(new, f"{subject}s")
        for item_id in ids.changed + ids.added + ids.removed:
            changes.append(ItemDifference(subject, item_id, before.get(item_id), after.get(item_id)))
    return changes


def _if_changed(subject: str, before: Json, after: Json) -> list[ItemDifference]:
    return [] if delta.is_same(before, after) else [ItemDifference(subject, "", before, after)]


def _without(document: Json, names: tuple[str, ...]) -> Json:
    return {name: value for name, value in document.items() if name not in names}


def _fields(path: str, before: object, after: object) -> Iterator[Field]:
    if before is not _ABSENT and after is not _ABSENT and delta.is_same(before, after):
        return
    old, new = _members(before), _members(after)
    if old is None or new is None or not (old or new):
        yield _field(path, _as_text(before), _as_text(after))
        return
    for name in old | new:
        yield from _fields(path + name, old.get(name, _ABSENT), new.get(name, _ABSENT))


def _members(value: object) -> dict[str, object] | None:
    """The members of an object or array, keyed by path segment, such as `.name` or `[0]`. None for a scalar."""
    if isinstance(value, dict):
        return {f".{name}": member for name, member in value.items()}
    if isinstance(value, list):
        return {f"[{place}]": member for place, member in enumerate(value)}
    return {} if value is _ABSENT else None


def _as_text(value: object) -> str | None:
    return None if value is _ABSENT else dump(value).decode()


def _field(path: str, before: str | None, after: str | None) -> Field:
    """Cuts long values to 300 characters, starting just before their first difference."""
    common_length = len(commonprefix([before or "", after or ""]))  # noqa: RUF071, these are not paths
    start = common_length - _CONTEXT_LENGTH if common_length > MAX_VALUE_LENGTH - _CONTEXT_LENGTH else 0
    return Field(
        _cut(path.removeprefix("."), 0), before and _cut(before, start), after and _cut(after, start)
    )


def _cut(text: str, start: int) -> str:
    end = start + MAX_VALUE_LENGTH
    opening = "…" if start else ""
    closing = "…" if len(text) > end else ""
    return opening + text[start:end] + closing
