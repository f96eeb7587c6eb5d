"""Reads pages' main content in helper processes.

Neither the converter nor the selector engine can be interrupted, and a page or a selector can make either take any
amount of time and memory. A process can be ended, and it also lets a crawl convert on other cores.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from crawlerd.errors import CrawlerdError
from crawlerd.site.content.main_content import Content, ContentProblem, ContentRule, listed, markup_of
from crawlerd.site.formats.media import is_html
from crawlerd.site.model.document import Document

CPU_SECONDS = 10.0
PROCESSES = min(4, os.cpu_count() or 1)

_PROGRAM = (
    "import sys; sys.path = sys.argv[1:]; from crawlerd.site.content.converter_process import serve; serve()"
)


class Conversion(NamedTuple):
    markup: bytes
    content_type: str
    url: str
    rule: ContentRule
    cpu_seconds: float


class _Process:
    """It has at most one job at a time, so neither side can block the other."""

    def __init__(self) -> None:
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # after Ctrl-C, the pages in hand are still written
            )
        except OSError as error:
            raise CrawlerdError(f"cannot start a process to convert pages: {error.strerror}") from None
        assert self._child.stdin and self._child.stdout
        self._jobs, self._answers = self._child.stdin, self._child.stdout

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def send(self, job: Conversion) -> None:
        with suppress(BrokenPipeError):  # `receive` reports it
            self._jobs.write(pickle.dumps(job))
            self._jobs.flush()

    def receive(self) -> Content:
        try:
            content: Content = pickle.load(self._answers)
        except (EOFError, pickle.UnpicklingError):
            was_killed = self._child.wait() < 0
            return Content("", ContentProblem.TOO_COSTLY if was_killed else ContentProblem.FAILED)
        return content

    def end(self) -> None:
        self._child.kill()
        self._child.wait()
        self._answers.close()
        with suppress(BrokenPipeError):
            self._jobs.close()


class _Pool:
    """Keeps idle processes, since starting one costs as much as a hundred pages."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._idle: list[_Process] = []
        self.turns = threading.Semaphore(PROCESSES)

    def start(self, job: Conversion) -> _Process:
        process = self._take()
        try:
            process.send(job)
        except BaseException:
            process.end()
            raise
        return process

    def finish(self, process: _Process) -> Content:
        try:
            content = process.receive()
        except BaseException:
            process.end()
            raise
        if content.is_whole and len(self._idle) < PROCESSES:
            self._idle.append(process)
        else:
            process.end()
        return content

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()

    def _take(self) -> _Process:
        with suppress(IndexError):
            while not (process := self._idle.pop()).is_alive:
                process.end()
            return process
        return _Process()


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.forget)
atexit.register(_pool.close)


class Converter:
    """Reads documents by one rule. It is for one thread."""

    def __init__(self, rule: ContentRule) -> None:
        rule.check()
        self._rule = rule
        self._begun: dict[int, _Process] = {}
        self.problems: Counter[str] = Counter()

    def begin(self, document: Document) -> None:
        """Starts on a document that the caller will soon `read`. At most PROCESSES should be begun at once."""
        if _is_page(document) and id(document) not in self._begun:
            self._begun[id(document)] = _pool.start(self._job(document))

    def read(self, document: Document) -> Content:
        """Returns a page's main content, and any other text document whole."""
        if not _is_page(document):
            return Content(document.text)
        if process := self._begun.pop(id(document), None):
            content = _pool.finish(process)
        else:
            with _pool.turns:
                content = _pool.finish(_pool.start(self._job(document)))
        if content.problem:
            self.problems[content.problem.value] += 1
        return content

    def close(self) -> None:
        while self._begun:
            self._begun.popitem()[1].end()

    def _job(self, document: Document) -> Conversion:
        return Conversion(markup_of(document), document.content_type, document.url, self._rule, CPU_SECONDS)


def _is_page(document: Document) -> bool:
    if document.is_requisite or document.change == "removed":
        return False
    return is_html(document.content_type) and document.raw is not None and bool(document.charset)


def extract_content(
    document: Document, form: str = "markdown", *, select: str = "", drop: Sequence[str] = ()
) -> str:
    """Returns a page's main content as `markdown` or `text`, and any other text document whole.

    It is empty if `select` matches nothing, or the page cannot be converted within the limits.
    """
    return Converter(ContentRule(form, select, listed("drop", drop))).read(document).text
