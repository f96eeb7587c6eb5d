"""The folder that `crawlerd publish` keeps: an index, the files that it lists, and the flags to remember."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import orjson

from crawlerd.catalog.clients.download import Spool
from crawlerd.catalog.formats import canonical, fold, jsonio, limits, routing, verify
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Fields, read_index
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.keys import PublicKey
from crawlerd.catalog.formats.verify import Keyring
from crawlerd.catalog.publisher.signing import FileSigner, Version
from crawlerd.catalog.publisher.upload import Upload
from crawlerd.config.settings import Settings
from crawlerd.errors import CrawlerdError
from crawlerd.output_file import open_output

INDEX = "index.json"
_FLAGS = ".publish.json"


@dataclass
class Remembered:
    """The flags of earlier runs. They hold no secret, since the folder is uploaded."""

    node: str = ""
    base_url: str = ""
    shop_name: str = ""
    catalogs: dict[str, str] = field(default_factory=dict)
    """The catalog's id for the name of each source file."""
    key_ids: dict[str, str] = field(default_factory=dict)
    """The id of each public key that has signed."""


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """A second run waits for the first, and then builds on its result."""
    root.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class PublishedFolder:
    def __init__(self, root: Path, settings: Settings) -> None:
        self._root = root
        self._settings = settings
        self._upload = Upload(root, settings)
        self.remembered = Remembered()
        self.entries: dict[str, Json] = {}
        """The signed entries, by catalog id."""
        if (root / _FLAGS).exists():
            try:
                self.remembered = Remembered(**orjson.loads((root / _FLAGS).read_bytes()))
            except (orjson.JSONDecodeError, TypeError):
                raise CrawlerdError(
                    f"{root / _FLAGS} is damaged; delete it, and give all flags again"
                ) from None
        if (root / INDEX).exists():
            index = read_index((root / INDEX).read_bytes())
            self.remembered.node = index.node_id
            self.entries = {Fields(each).identifier("catalogId"): each for each in index.entries}

    def read(self, catalog_id: str, keys: list[PublicKey]) -> tuple[Json, Json | None]:
        """Returns a catalog's unsigned entry and its content. Nothing is signed again that was altered on disk."""
        signed = self.entries[catalog_id]
        key_id, signature, unsigned = verify.read_signature(signed)
        forms = list(canonical.signing_inputs(unsigned))
        key = next(
            (key for key in keys if any(verify.is_signed(each, signature, key) for each in forms)), None
        )
        if key is None:
            raise Fault(
                "bad_signature",
                f"{catalog_id} was altered in {INDEX}, or {key_id} is not a key of this folder",
            )
        keyring = Keyring(lambda _: key)
        entry = verify.verify_entry(signed, keyring).entry
        if entry.baseline is None:
            return unsigned, None
        links = []
        for file in (entry.baseline, *(routing.chain(entry, entry.baseline.version) or ())):
            with Spool() as spool:
                raw = spool.read(self._upload.fetch(file.url, spool))
            links.append(verify.verify_file(raw, file, entry, keyring).link)
        return unsigned, fold.fold(filter(None, links))

    def write(self, versions: Mapping[str, Version], signer: FileSigner) -> None:
        """Writes the files first and the index last, so that a kill leaves the old index with all its files."""
        entries = self.entries | {name: signer.sign(each.entry) for name, each in versions.items()}
        index = jsonio.dump({"nodeId": self.remembered.node, "catalogs": list(entries.values())})
        if len(entries) > limits.MAX_ENTRIES_PER_INDEX or len(index) > self._settings.max_fetch_bytes:
            raise Fault("too_large", "the index would be larger than a crawler takes; use another folder")
        for file in filter(None, (each.file for each in versions.values())):
            self._put(file.name, file.served)
        self._put(_FLAGS, orjson.dumps(asdict(self.remembered), option=orjson.OPT_INDENT_2))
        if versions:
            self._put(INDEX, index)

    def _put(self, name: str, content: bytes) -> None:
        path = self._root / name
        if not (path.exists() and path.read_bytes() == content):
            path.parent.mkdir(exist_ok=True)
            with open_output(str(path)) as file:
                file.write(content)
