"""Writes one Markdown file for each page."""

import errno
import os
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from crawlerd.site.content.converter import Converter
from crawlerd.site.content.main_content import Content
from crawlerd.site.formats.media import document_kind
from crawlerd.site.model.document import Document
from crawlerd.site.output.file_names import file_path

NOT_TEXT = "no file written, since the document is not text"
IN_THE_WAY = "no file written, since a symbolic link, file or folder is in its way"

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_BLOCKED = (errno.ELOOP, errno.ENOTDIR, errno.EISDIR)


class MarkdownFolder:
    """It follows no symbolic link inside the folder, so nothing outside is written or deleted."""

    def __init__(self, path: str, converter: Converter) -> None:
        self._path = Path(path)
        self._converter = converter
        self.notes: Counter[str] = Counter()

    @contextmanager
    def opened(self) -> Iterator[None]:
        self._path.mkdir(parents=True, exist_ok=True)
        if not os.access(self._path, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        yield

    def put(self, document: Document) -> None:
        if document.is_requisite:
            return
        try:
            if document.change == "removed":
                self._delete(document.url)
            elif document.raw is not None and (document.charset or document_kind(document.raw)):
                self._write(document.url, _file_text(document, self._converter.read(document)))
            elif document.raw is not None:
                self.notes[NOT_TEXT] += 1
        except OSError as error:
            if error.errno not in _BLOCKED:
                raise
            self.notes[IN_THE_WAY] += 1

    def _write(self, url: str, text: str) -> None:
        *folders, name = file_path(url)
        temporary = f".{secrets.token_hex(8)}.part"
        with self._open_folder(folders, create=True) as folder:
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(text.encode(errors="replace"))
                os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with suppress(OSError):
                    os.unlink(temporary, dir_fd=folder)
                raise

    def _delete(self, url: str) -> None:
        *folders, name = file_path(url)
        with suppress(FileNotFoundError), self._open_folder(folders, create=False) as folder:
            os.unlink(name, dir_fd=folder)

    @contextmanager
    def _open_folder(self, folders: Sequence[str], *, create: bool) -> Iterator[int]:
        with ExitStack() as stack:
            descriptor = os.open(self._path, _FOLDER)
            stack.callback(os.close, descriptor)
            for name in folders:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                descriptor = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=descriptor)
                stack.callback(os.close, descriptor)
            yield descriptor


def _file_text(document: Document, content: Content) -> str:
    front_matter = {"url": document.url, "title": document.title}
    if content.problem:
        front_matter["content_error"] = content.problem.value
    lines = "".join(f'{key}: "{"".join(map(_yaml_escaped, value))}"\n' for key, value in front_matter.items())
    return f"---\n{lines}---\n\n{content.text}"


def _yaml_escaped(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    return character if character.isprintable() else f"\\U{ord(character):08x}"
