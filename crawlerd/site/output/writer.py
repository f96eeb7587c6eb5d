"""Writes documents to a file or a folder."""

import gzip
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.output_file import is_replaced, is_stream, open_output
from crawlerd.site.content.main_content import Content
from crawlerd.site.model.document import Document
from crawlerd.site.options.crawl_options import CrawlOptions
from crawlerd.site.options.shape import Shape
from crawlerd.site.output.file_types import FILE_TYPES, JSON_LINES, Format, converter_for, file_type
from crawlerd.site.output.folder import MarkdownFolder
from crawlerd.text import printable

_SUFFIX = re.compile(r"(\.\w+(\.gz)?)?$", re.IGNORECASE)

_MOST_CONVERTING = 32
_MOST_BYTES_CONVERTING = 16 * 1024 * 1024

Write = Callable[[Document], None]


class _Discarded(Exception):
    """Makes the output file's context end as it does after a failure."""


def is_folder(path: str) -> bool:
    return path.endswith("/")


def lacks_body(document: Document) -> bool:
    """True if the body has expired or was never stored. A removed page is not expected to have one."""
    return document.raw is None and document.change != "removed"


def defaults_for(path: str, run: CrawlOptions) -> CrawlOptions:
    """Returns a run's options without the choices that this output has no place for."""
    if is_folder(path):
        return replace(run, content="markdown", fields=(), rows="", columns=())
    if is_archive(path):
        return replace(run, content="", select="", drop=(), fields=(), rows="", columns=())
    return run


class _File:
    def __init__(self, path: str, form: Format) -> None:
        self._path = path
        self._format = form
        self._file: BinaryIO | BufferedIOBase
        self._is_stream = False
        self.notes: Counter[str] = Counter()
        self.instead: str | None = None
        """The name that the finished file gets in place of its own."""

    @contextmanager
    def opened(self) -> Iterator[None]:
        with ExitStack() as stack:
            self._file = stack.enter_context(open_output(self._path, lambda: self.instead))
            self._is_stream = is_stream(self._path)
            if self._path.lower().endswith(".gz") and not is_archive(self._path):
                self._file = stack.enter_context(gzip.GzipFile("", "wb", 6, self._file))
            self._append(self._format.head())
            yield
            self._append(self._format.tail())

    def put(self, document: Document) -> None:
        self._append(self._format.record(document))

    def _append(self, data: bytes) -> None:
        self._file.write(data)
        if self._is_stream:
            self._file.flush()


class Writer:
    """Writes the format of the path's suffix, or JSON Lines without one. `-` is stdout, `DIR/` a Markdown folder.

    Use it in a `with` block. A file is replaced when the block ends, unless by an exception or after
    `discard()`. `content` (`markdown` or `text`) adds each page's main content to JSON Lines, the CSS selectors
    `select` and `drop` say what that is, and `fields` chooses the keys. `rows` and `columns` make a table.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        content: str = "",
        select: str = "",
        drop: Sequence[str] = (),
        fields: Sequence[str] = (),
        rows: str = "",
        columns: Sequence[str] = (),
    ) -> None:
        self._path = os.fspath(path)
        if is_folder(self._path):
            content = content or "markdown"
        shape = Shape.of(content, select, drop, fields, rows, columns)
        _check(self._path, shape)
        self._converter = converter_for(shape)
        self._target: MarkdownFolder | _File
        if self._converter and is_folder(self._path):
            self._target = MarkdownFolder(self._path, self._converter)
        else:
            self._target = _File(
                self._path, (file_type(self._path) or JSON_LINES).format(shape, self._converter)
            )
        self._stack: ExitStack | None = None
        self._converting: deque[tuple[Document, Future[Content]]] = deque()
        self._is_discarded = False
        self.count = 0
        """The documents given so far."""
        self.without_body = 0
        """The documents whose body had expired or was never kept."""

    @property
    def notes(self) -> dict[str, int]:
        """Counts the pages whose content or file is missing, by cause. It is complete once the block has ended."""
        problems = self._converter.problems if self._converter else {}
        return {**problems, **self._target.notes}

    def __enter__(self) -> Self:
        with self._reporting_write_errors(), ExitStack() as stack:
            stack.enter_context(self._target.opened())
            if self._converter:
                stack.callback(self._converter.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        stack, self._stack = self._stack or ExitStack(), None
        if error is None and not self._is_discarded:
            with self._reporting_write_errors(), stack:
                self._write_converted(everything=True)
            return
        # Closing may fail as the last write did, which must not hide the first error.
        with suppress(_Discarded, OSError), stack:
            raise _Discarded

    def write(self, document: Document) -> None:
        if self._stack is None:
            raise CrawlerdError("a Writer works only inside its `with` block")
        with self._reporting_write_errors():
            if document.is_repeat:  # a repeat adds only redirects, which only an archive records
                if is_archive(self._path):
                    self._target.put(document)
                return
            if self._converter:
                self._write_converted(everything=False)
                copy = replace(document)  # The caller's later changes must not reach the output.
                self._converting.append((copy, self._converter.begin(copy)))
            else:
                self._target.put(document)
        self.count += 1
        if lacks_body(document):
            self.without_body += 1

    def discard(self) -> None:
        """Leaves the file as it was. What went to a folder, a pipe or stdout cannot be taken back."""
        self._is_discarded = True

    def keep_old_file(self) -> str | None:
        """Has the output written beside the file that it would replace, if there is one. Returns the new name."""
        if not isinstance(self._target, _File) or not is_replaced(self._path):
            return None
        self._target.instead = _SUFFIX.sub(r".partial\g<0>", self._path, 1)
        return self._target.instead

    def _write_converted(self, *, everything: bool) -> None:
        """Writes the documents that are converted, in order. It waits for one only if too many are queued."""
        while self._converter and self._converting:
            document, conversion = self._converting[0]
            size = sum(len(each.raw or b"") for each, _ in self._converting)
            is_full = len(self._converting) >= _MOST_CONVERTING or size > _MOST_BYTES_CONVERTING
            if not (everything or is_full or conversion.done()):
                return
            self._target.put(document)
            self._converting.popleft()  # only now, so that Ctrl-C during a conversion loses no page
            self._converter.forget(document)

    @contextmanager
    def _reporting_write_errors(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise CrawlerdError(f"cannot write {self._path}: {error.strerror}") from None


def writer_for(path: str, options: CrawlOptions) -> Writer:
    return Writer(
        path,
        content=options.content,
        select=options.select,
        drop=options.drop,
        fields=options.fields,
        rows=options.rows,
        columns=options.columns,
    )


def is_archive(path: str) -> bool:
    found = file_type(path)
    return found is not None and found.archive is not None


def _check(path: str, shape: Shape) -> None:
    shape.check()
    if is_folder(path):
        if shape.fields or (shape.content and shape.content.form != "markdown"):
            raise ConfigError(
                ["a folder holds Markdown, so it takes none of --fields, --column and --content text"]
            )
    elif is_archive(path):
        if shape != Shape():
            raise ConfigError(
                ["--content, --select, --drop and --fields do not work with an archive such as WARC"]
            )
    elif file_type(path) is None and (suffix := Path(path.lower().removesuffix(".gz")).suffix):
        formats = ", ".join(each.suffix for each in FILE_TYPES)
        raise ConfigError(
            [f"cannot write {printable(suffix, 50)}; the formats are {formats}, and DIR/ for Markdown"]
        )
