"""The index and its entries, read as forgivingly as their meaning allows. Nothing here is trusted yet."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from crawlerd.catalog.formats import jsonio, limits
from crawlerd.catalog.formats.faults import Fault
from crawlerd.text import is_printable


class Fields:
    """One JSON object, with keys in any letter case, nulls as absent, and numbers quoted or not."""

    def __init__(self, value: object, path: str = "") -> None:
        if not isinstance(value, dict):
            raise Fault("bad_shape", f"{path.rstrip('.') or 'the document'} must be a JSON object")
        self._exact = value
        self._folded: dict[str, Any] | None = None
        self._path = path

    def get(self, name: str) -> Any:
        if name in self._exact:
            return self._exact[name]
        if self._folded is None:
            # In sorted order, so that of two spellings the same one wins after the entry was stored.
            self._folded = {key.lower(): self._exact[key] for key in sorted(self._exact)}
        return self._folded.get(name.lower())

    def wrong(self, name: str, expected: str) -> Fault:
        return Fault("bad_shape", f"{self._path}{name} must be {expected}")

    def text(self, name: str) -> str:
        value = self.get(name)
        if not isinstance(value, str | None):
            raise self.wrong(name, "a string")
        return value or ""

    def has_time(self, name: str) -> bool:
        """Whether the field holds a time. Go writes an unset time as the year 1, which does not count."""
        return self.text(name).strip()[:5] not in ("", "0001-")

    def identifier(self, name: str) -> str:
        value = self.get(name)
        if not isinstance(value, str) or not value.strip():
            raise self.wrong(name, "a non-empty string")
        jsonio.dump(value)  # refuses a lone surrogate
        if len(value.encode()) > limits.MAX_ID_BYTES:
            raise Fault("over_limit", f"{self._path}{name} is longer than {limits.MAX_ID_BYTES} bytes")
        return value

    def count(self, name: str) -> int | None:
        """A whole number of 0 or more, whether written as 7, 7.0 or "7". Anything else gives None."""
        value = self.get(name)
        is_quoted = isinstance(value, str) and value.isascii() and value.strip().isdigit() and len(value) < 25
        is_whole_float = isinstance(value, float) and value.is_integer()
        if is_quoted or is_whole_float:
            value = int(value)
        if type(value) is int and 0 <= value <= limits.MAX_VERSION:
            return value
        return None

    def version(self, name: str) -> int:
        if self.get(name) is None:
            return 0  # Go leaves a zero out of its JSON
        number = self.count(name)
        if number is None:
            raise self.wrong(name, "a whole number, 0 or more")
        return number

    def flag(self, name: str) -> bool | None:
        value = self.get(name)
        if isinstance(value, str):
            value = {"true": True, "false": False}.get(value.strip().lower(), value)
        if not isinstance(value, bool | None):
            raise self.wrong(name, "true or false")
        return value

    def array(self, name: str, limit: int | None = None) -> list[Any]:
        value = self.get(name)
        if not isinstance(value, list | None):
            raise self.wrong(name, "an array")
        if value and limit is not None and len(value) > limit:
            raise Fault("over_limit", f"{self._path}{name} has {len(value)} items; the limit is {limit}")
        return [item for item in value or () if item is not None]

    def names(self, name: str) -> tuple[str, ...]:
        items = self.array(name, limits.MAX_NAMES_PER_ENTRY)
        if not all(isinstance(item, str) and is_printable(item) for item in items):
            raise self.wrong(name, "an array of strings without control characters")
        return tuple(dict.fromkeys(items))

    def part(self, name: str) -> "Fields":
        """The object under a key, which is an empty one if the key is absent."""
        value = self.get(name)
        return Fields({} if value is None else value, f"{self._path}{name}.")


class FileRef(NamedTuple):
    role: Literal["baseline", "change", "latest"]
    url: str
    digest: str
    size: int
    from_version: int | None
    version: int


@dataclass(frozen=True)
class Entry:
    catalog_id: str
    version: int
    catalog_type: str = "REGULAR"
    network_ids: tuple[str, ...] = ()
    schema_types: tuple[str, ...] = ()
    is_active: bool | None = None
    retired: bool = False
    baseline: FileRef | None = None
    changes: tuple[FileRef, ...] = ()
    latest: FileRef | None = None
    masters: tuple[str, ...] = ()

    @property
    def content_version(self) -> int:
        return max((file.version for file in (self.baseline, *self.changes) if file), default=0)

    def digests(self, from_version: int | None, version: int | None) -> list[str]:
        """The listed digests of one change, or with no `from_version` of the snapshots of one version."""
        files = filter(None, (self.baseline, *self.changes, self.latest))
        return [each.digest for each in files if (each.from_version, each.version) == (from_version, version)]


class Index(NamedTuple):
    node_id: str
    next_update: object
    entries: list[Any]


def is_path_safe(name: str) -> bool:
    """Whether a publisher's name for a node or a key can be one segment of a registry URL."""
    plain = is_printable(name) and len(name.encode()) <= limits.MAX_ID_BYTES
    return plain and name.strip() not in ("", ".", "..")


def read_index(raw: bytes) -> Index:
    fields = Fields(jsonio.parse(raw, tolerant=True))
    node_id = fields.identifier("nodeId")
    if not is_path_safe(node_id):
        raise fields.wrong("nodeId", "a subscriber id")
    return Index(node_id, fields.get("next_update"), fields.array("catalogs", limits.MAX_ENTRIES_PER_INDEX))


def read_entry(document: object) -> Entry:
    fields = Fields(document)
    catalog_id, version = fields.identifier("catalogId"), fields.version("entryVersion")
    if fields.has_time("retiredAt"):
        return Entry(catalog_id, version, retired=True)
    catalog_type = fields.text("catalogType").strip().upper() or "REGULAR"
    if catalog_type not in ("MASTER", "REGULAR"):
        raise fields.wrong("catalogType", "MASTER or REGULAR")
    baseline = _file(fields.part("baseline"), "baseline")
    if baseline is None:
        raise fields.wrong("baseline", "an object with a url")
    changes = (Fields(each, "changes[].") for each in fields.array("changes", limits.MAX_CHANGES_PER_ENTRY))
    masters = fields.part("dependencies").array("masters", limits.MAX_NAMES_PER_ENTRY)
    return Entry(
        catalog_id,
        version,
        catalog_type,
        fields.names("networkIds"),
        fields.names("schemaTypes"),
        fields.flag("isActive"),
        baseline=baseline,
        changes=tuple(file for each in changes if (file := _file(each, "change"))),
        latest=_file(fields.part("latest"), "latest"),
        masters=tuple(Fields(each, "masters[].").identifier("catalogId") for each in masters),
    )


def _file(fields: Fields, role: Literal["baseline", "change", "latest"]) -> FileRef | None:
    url = fields.text("url").strip()
    if not url:
        return None
    digest, size = fields.text("digest").strip().lower(), fields.count("size") or 0
    if role != "change":
        return FileRef(role, url, digest, size, None, fields.version("version"))
    return FileRef(role, url, digest, size, fields.version("fromVersion"), fields.version("toVersion"))
