"""Reads the files of a folder that someone else may have made."""

from pathlib import Path

from crawlerd.catalog.rules.faults import Fault


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._read: set[Path] = set()

    def read(self, name: str, limit: int) -> bytes:
        """Refuses a name or a link that leads outside, and anything that is not a plain file."""
        try:
            path = (self._root / name).resolve()
            if not path.is_relative_to(self._root):
                raise Fault("bad_proof", "the file is outside the folder", url=name)
            if not path.is_file():
                raise Fault("bad_proof", "the file is missing", url=name)
            self._read.add(path)
            if path.stat().st_size > limit:
                raise Fault("too_large", f"the file is over the limit of {limit} bytes", url=name)
            return path.read_bytes()
        except (OSError, ValueError, RuntimeError) as error:  # also a NUL in the name, or a loop of links
            raise Fault("bad_proof", "the file cannot be read", url=name, detail=str(error)) from None

    def unread(self, *patterns: str) -> list[str]:
        """The names of the files that match a pattern and were never asked for."""
        found = {path for pattern in patterns for path in self._root.glob(pattern)}
        return sorted(str(path.relative_to(self._root)) for path in found - self._read)
