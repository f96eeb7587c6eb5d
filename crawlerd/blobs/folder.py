"""Objects as files in a folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from crawlerd.blobs.objects import BucketUnavailable, StoredObject


class FolderStore:
    def __init__(self, location: str) -> None:
        self._root = Path(location)

    def write(self, name: str, content: bytes) -> None:
        """Writes in place, because nothing reads an object before its row is committed."""
        path = self._root / name
        with self._translated():
            is_first = not path.parent.exists()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            _flush(path)
            _flush(path.parent)
            if is_first:
                _flush(self._root)

    def read(self, objects: Sequence[StoredObject]) -> list[bytes | None]:
        with self._translated():
            self._root.stat()  # a folder that is not mounted has lost nothing
            return [_read(self._root / each.name) for each in objects]

    def delete(self, names: Sequence[str]) -> None:
        with self._translated():
            self._root.stat()
            for name in names:
                (self._root / name).unlink(missing_ok=True)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BucketUnavailable(str(self._root), error.strerror or "an I/O error") from None


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
