"""A publisher's folder before upload, standing in for the host that will serve it."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from crawlerd.catalog.clients.download import Download, Spool
from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.publisher.folder import UntrustedFolder
from crawlerd.config.settings import Settings
from crawlerd.net import errors
from crawlerd.net.inflate import capped, gunzipped
from crawlerd.net.target import RequestTarget

_JSON_NAME = re.compile(r"\.json(\.gz)?$", re.IGNORECASE)
_INDEX_NAME = re.compile(r"index\.json(\.gz)?$", re.IGNORECASE)


class _Fit(NamedTuple):
    """How well a file's path fits the end of a URL's. The greater fits better."""

    shared_parts: int
    is_whole: bool
    """Whether all of the file's path is the end of the URL's."""


class Upload:
    def __init__(self, root: Path, settings: Settings) -> None:
        self.warnings: list[Fault] = []
        self._folder = UntrustedFolder(root, "not_in_folder")
        self._settings = settings
        self._by_last_part: dict[str, list[str]] = {}
        self._indexes: list[str] = []

    def find_indexes(self) -> list[str]:
        """Lists the folder. `fetch` then takes the names returned, and the URLs of the files."""
        for name in self._folder.names():
            self._by_last_part.setdefault(name.rpartition("/")[2], []).append(name)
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
            raise Fault("not_in_folder", "no file has the URL's name", expected=path, found=self._near(path))
        if len(found) > 1:
            raise Fault("not_in_folder", f"{len(found)} files fit the URL equally well: {', '.join(found)}")
        [name] = found
        if not (f"/{path}".endswith(f"/{name}") or name.endswith(f"/{path}")):
            message = "the file was checked, but its path is not the end of the URL's"
            self.warnings.append(Fault("misplaced_file", message, url=url, expected=path, found=name))
        return name

    def _best_fits(self, path: str) -> list[str]:
        fits = {name: _fit(name, path) for name in self._by_last_part.get(path.rpartition("/")[2], ())}
        best = max(fits.values(), default=None)
        return [name for name, fit in fits.items() if fit == best]

    def _near(self, path: str) -> str:
        """A file whose name differs only in case or by `.gz`, which a host would not serve for the URL."""
        wanted = path.rpartition("/")[2].casefold().removesuffix(".gz")
        for last_part, names in self._by_last_part.items():
            if last_part.casefold().removesuffix(".gz") == wanted:
                return names[0]
        return ""


def _fit(name: str, path: str) -> _Fit:
    parts = name.split("/")
    shared = 0
    for ours, theirs in zip(reversed(parts), reversed(path.split("/")), strict=False):
        if ours != theirs:
            break
        shared += 1
    return _Fit(shared, shared == len(parts))
