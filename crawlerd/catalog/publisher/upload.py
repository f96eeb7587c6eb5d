"""A publisher's folder before upload, standing in for the host that will serve it."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from crawlerd.catalog.clients.download import Download, Spool
from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.publisher.folder import UntrustedFolder
from crawlerd.config.settings import Settings
from crawlerd.net import errors
from crawlerd.net.inflate import capped, gunzipped
from crawlerd.net.target import RequestTarget
from crawlerd.text import some_of

_MOST_PARTS = 50
_JSON_NAME = re.compile(r"\.json(\.gz)?$", re.IGNORECASE)
_INDEX_NAME = re.compile(r"index\.json(\.gz)?$", re.IGNORECASE)


class Upload:
    def __init__(self, root: Path, settings: Settings) -> None:
        self.warnings: list[Fault] = []
        self._folder = UntrustedFolder(root, "not_in_folder")
        self._settings = settings
        self._indexes: list[str] = []

    def find_indexes(self) -> list[str]:
        """`fetch` takes the names returned, and the URLs of the files."""
        for name in self._folder.names():
            if _JSON_NAME.search(name) and self.is_index(name):
                self._indexes.append(name)
        if not self._indexes:
            message = (
                "the folder has no index (a .json file with nodeId and catalogs) and no proof's catalogs.json"
            )
            raise Fault("not_in_folder", message)
        return self._indexes

    def is_index(self, name: str) -> bool:
        """Whether the file is an index. A broken one with an index's name counts, so that its fault is told."""
        is_named_so = bool(_INDEX_NAME.search(name))
        try:
            with Spool() as spool:
                document = jsonio.parse(spool.read(self._load(name, spool)), tolerant=True)
        except Fault:
            return is_named_so
        fields = document if isinstance(document, dict) else {}
        if "nodeId" in fields and "catalogs" in fields:
            return True
        return is_named_so and "catalogId" not in fields

    def fetch(self, url: str, spool: Spool) -> Download:
        return self._load(url if url in self._indexes else self._locate(url), spool)

    def _load(self, name: str, spool: Spool) -> Download:
        stored = self._folder.read(name, self._settings.max_fetch_bytes)
        limit = self._settings.max_decompressed_bytes
        try:
            unpacked = capped(gunzipped([stored]), limit, "the decompressed file")
            raw = b"".join(capped(gunzipped(unpacked), limit, "the decompressed file"))  # as a download is
        except errors.TooLarge as error:
            raise Fault("too_large", str(error), url=name) from None
        except errors.Corrupt as error:
            raise Fault("corrupt_gzip", str(error), url=name, detail=error.detail) from None
        return spool.add(raw)._replace(served_bytes=len(stored))

    def _locate(self, url: str) -> str:
        """Finds the file that a URL stands for. It is always one that the folder's listing found."""
        try:
            written = RequestTarget.parse(url).path.partition("?")[0].lstrip("/")
        except errors.NetError as error:
            raise Fault("forbidden_address", str(error)) from None
        path = unquote(written, errors="surrogateescape")
        found = self._best_fits(path) or self._best_fits(written)
        if not found:
            raise Fault(
                "not_in_folder",
                "no file has the URL's name",
                expected=path,
                found=self._by_loose_name.get(_loose_name(path), ""),
            )
        if len(found) > 1:
            raise Fault("not_in_folder", f"{len(found)} files fit the URL equally well: {some_of(found)}")
        [name] = found
        if not (f"/{path}".endswith(f"/{name}") or name.endswith(f"/{path}")):
            message = "the file was checked, but its path is not the end of the URL's"
            self.warnings.append(Fault("misplaced_file", message, url=url, expected=path, found=name))
        return name

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """The folder's files under each ending of their paths, such as `b/c.json` and `c.json`."""
        names = defaultdict(list)
        for name in self._folder.names():
            for ending in _endings(name):
                names[ending].append(name)
        return names

    @cached_property
    def _by_loose_name(self) -> dict[str, str]:
        return {_loose_name(ending): names[0] for ending, names in self._by_ending.items()}

    def _best_fits(self, path: str) -> list[str]:
        """The files that share the longest ending with the path. One whose whole path is that ending wins."""
        for ending in _endings(path):
            if names := self._by_ending.get(ending):
                return [ending] if ending in names else names
        return []


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(max(0, len(parts) - _MOST_PARTS), len(parts))]


def _loose_name(path: str) -> str:
    """Ignores case and `.gz`, to name a near miss that a host would not serve."""
    return path.rpartition("/")[2].casefold().removesuffix(".gz")
