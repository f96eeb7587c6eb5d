"""Writes documents to a file."""

import gzip
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedIOBase
from types import TracebackType
from typing import BinaryIO, Self

from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.site.formats import Format, JsonLines
from crawlerd.site.output_file import open_output
from crawlerd.site.rules.document import Document
from crawlerd.site.warc import Warc

Write = Callable[[Document], None]


class _Discarded(Exception):
    """Makes the output file's context end as it does after a failure."""


def is_warc(path: str) -> bool:
    return path.lower().endswith((".warc", ".warc.gz"))


def lacks_body(document: Document) -> bool:
    """True if the body has expired or was never stored. A removed page has none to lack."""
    return document.raw is None and document.change != "removed"


class Writer:
    """Writes WARC if the name ends in .warc or .warc.gz, else JSON Lines, gzipped for .gz; `-` is stdout.

    Use it in a `with` block. The file is replaced when the block ends, unless by an exception or after
    `discard()`. `content` (`markdown` or `text`) adds each page's main content to JSON Lines.
    """

    def __init__(self, path: str | os.PathLike[str], *, content: str = "") -> None:
        self._path = os.fspath(path)
        self._format = _format_of(self._path, content)
        self._stack = ExitStack()
        self._file: BinaryIO | BufferedIOBase | None = None
        self._is_discarded = False
        self.count = 0
        """The documents given so far."""
        self.without_body = 0
        """Those of them whose body had expired or was never kept."""

    def __enter__(self) -> Self:
        with self._naming_the_file(), ExitStack() as stack:
            self._file = stack.enter_context(open_output(self._path))
            if self._path.lower().endswith(".gz") and not is_warc(self._path):
                self._file = stack.enter_context(gzip.GzipFile("", "wb", 6, self._file))
            self._put(self._format.head())
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None and not self._is_discarded:
            with self._naming_the_file(), self._stack:
                self._put(self._format.tail())
            self._file = None
            return
        self._file = None
        # Closing may fail as the last write did, which must not hide the first error.
        with suppress(_Discarded, OSError), self._stack:
            raise _Discarded

    def write(self, document: Document) -> None:
        self._put(self._format.record(document))
        self.count += 1
        if lacks_body(document):
            self.without_body += 1

    def discard(self) -> None:
        """Leaves the file as it was. What went to a pipe or to stdout cannot be taken back."""
        self._is_discarded = True

    def _put(self, data: bytes) -> None:
        if self._file is None:
            raise CrawlerdError("a Writer works only inside its `with` block")
        with self._naming_the_file():
            self._file.write(data)
            self._file.flush()

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise CrawlerdError(f"cannot write {self._path}: {error.strerror}") from None


def _format_of(path: str, content: str) -> Format:
    if not is_warc(path):
        return JsonLines(content)
    if content:
        raise ConfigError(["--content works with JSON Lines, not with WARC"])
    return Warc(compress=path.lower().endswith(".gz"))
