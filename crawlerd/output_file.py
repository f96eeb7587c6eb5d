"""Opens an output file so that the old one stays whole until the new one is complete."""

import errno
import fcntl
import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

_MAX_LINKS = 40
_BUFFER_BYTES = 1024 * 1024
_CANNOT_RENAME = (errno.EBUSY, errno.EPERM, errno.EXDEV)
"""The target is a mount point, as in a container, or another user's file in a sticky folder."""


def is_stdout(path: str) -> bool:
    return path in ("-", "/dev/stdout", "/dev/fd/1")


def is_stream(path: str) -> bool:
    """Returns whether a reader may be waiting for each piece that is written to the path."""
    return is_stdout(path) or _is_stream(Path(path))


def is_replaced(path: str) -> bool:
    """Returns whether `open_output` would replace a file."""
    return not is_stream(path) and Path(path).is_file()


def open_output(
    path: str, instead: Callable[[], str | None] = lambda: None
) -> AbstractContextManager[BinaryIO]:
    """A regular file is replaced only if the block ends without an exception. Streams are written directly.

    `instead` is asked at the end. If it gives a path, the new file goes there and the old one stays.
    """
    if is_stdout(path):
        return nullcontext(sys.stdout.buffer)
    if _is_stream(Path(path)):
        return Path(path).open("ab")
    target = Path(os.path.realpath(path))  # a symbolic link stays, and its target is replaced
    if target.exists():
        os.close(os.open(target, os.O_WRONLY))  # a rename would replace even a write-protected file
        if not os.access(target.parent, os.W_OK):
            return _copied_over(target, instead)
    return _renamed_over(target, instead)


def write_whole(path: Path, content: bytes) -> None:
    """Writes one of many small files by a rename, without the wait for the disk that `open_output` has."""
    temporary = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """True for a pipe or a device, and for an open descriptor such as /dev/fd/3, whatever it leads to."""
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(path.stat().st_mode):
            return True
    for _ in range(_MAX_LINKS):
        if not path.is_symlink():
            break
        if path.parent.resolve().is_relative_to("/proc"):
            return True
        path = path.parent / path.readlink()
    return False


@contextmanager
def _renamed_over(target: Path, instead: Callable[[], str | None]) -> Iterator[BinaryIO]:
    prefix = f".{target.name[:50]}."
    _remove_leftovers(target.parent, prefix)
    temporary = target.with_name(f"{prefix}{secrets.token_hex(8)}.part")
    mode = 0o600 if target.exists() else 0o666
    try:
        with open(
            temporary, "x+b", _BUFFER_BYTES, opener=lambda name, flags: os.open(name, flags, mode)
        ) as file:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            _copy_permissions(file.fileno(), target)
            os.fsync(file.fileno())
            target = Path(instead() or target)
            try:
                temporary.replace(target)
            except OSError as error:
                if error.errno not in _CANNOT_RENAME:
                    raise
                _copy(file, target)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def _copied_over(target: Path, instead: Callable[[], str | None]) -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as file:
        yield file
        _copy(file, Path(instead() or target))


def _copy(file: BinaryIO, target: Path) -> None:
    file.seek(0)
    with target.open("wb") as old:
        shutil.copyfileobj(file, old)


def _copy_permissions(descriptor: int, target: Path) -> None:
    try:
        old = target.stat()
    except FileNotFoundError:
        return
    # The group is set first and separately, since only root may also set the owner.
    with suppress(OSError):
        os.fchown(descriptor, -1, old.st_gid)
        os.fchown(descriptor, old.st_uid, -1)
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _remove_leftovers(folder: Path, prefix: str) -> None:
    """Removes the temporary files of writers that were killed. A writer that is alive holds a lock on its file."""
    is_ours = re.compile(re.escape(prefix) + r"[0-9a-f]{16}\.part").fullmatch
    for path in folder.glob(".*.part"):
        if is_ours(path.name) and path.is_file():
            with suppress(OSError), path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
