"""Reads the files of a folder that someone else may have made."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from crawlerd.catalog.formats.faults import Fault
from crawlerd.errors import CrawlerdError

_MAX_FILES = 1_000_000
_MAX_UNZIPPED_BYTES = 2**30


@contextmanager
def unzipped(path: Path) -> Iterator[Path]:
    """Yields a temporary folder with the zip's files. ZipFile keeps them inside it, and to their stated sizes."""
    with TemporaryDirectory() as folder:
        try:
            with ZipFile(path) as archive:
                files = archive.infolist()
                if len(files) > _MAX_FILES or sum(each.file_size for each in files) > _MAX_UNZIPPED_BYTES:
                    raise CrawlerdError(
                        f"{path} holds over {_MAX_FILES} files or 1 GiB; unpack it, and check the folder"
                    )
                archive.extractall(folder)
        except (BadZipFile, EOFError, OSError, RuntimeError, zlib.error) as error:
            raise CrawlerdError(f"cannot unpack {path}: {error}") from None
        yield Path(folder)


class UntrustedFolder:
    def __init__(self, root: Path, code: str = "bad_proof") -> None:
        """`code` is the fault of a file that is missing or cannot be read."""
        self._code = code
        self._root = root.resolve()
        self._read: set[Path] = set()

    def read(self, name: str, limit: int) -> bytes:
        """Refuses a name or a link that leads outside, and anything that is not a plain file."""
        try:
            path = (self._root / name).resolve()
            if not path.is_relative_to(self._root):
                raise Fault(self._code, "the file is outside the folder", url=name)
            if not path.is_file():
                raise Fault(self._code, "the file is missing", url=name)
            self._read.add(path)
            if path.stat().st_size > limit:
                raise Fault("too_large", f"the file is over the limit of {limit} bytes", url=name)
            return path.read_bytes()
        except (OSError, ValueError, RuntimeError) as error:  # also a NUL in the name, or a loop of links
            raise Fault(self._code, "the file cannot be read", url=name, detail=str(error)) from None

    def names(self) -> list[str]:
        """Every file, without git's and macOS's own. Links to folders are not followed."""
        names: list[str] = []
        for home, folders, files in os.walk(self._root):
            folders[:] = [each for each in folders if each != ".git"]
            inside = Path(home).relative_to(self._root)
            names += [(inside / each).as_posix() for each in files if not each.startswith("._")]
            if len(names) > _MAX_FILES:
                raise Fault(self._code, f"the folder has more than {_MAX_FILES} files")
        return sorted(names)

    def unread(self, *patterns: str) -> list[str]:
        """The names of the files that match a pattern and were never asked for."""
        found = {path for pattern in patterns for path in self._root.glob(pattern)}
        return sorted(str(path.relative_to(self._root)) for path in found - self._read)
