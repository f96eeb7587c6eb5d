"""Reads pages' main content in helper processes, which limit its cost and let a crawl convert on other cores."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Literal

import orjson

from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.site.content import rows
from crawlerd.site.content.main_content import Column, Content, ContentProblem, ContentRule, listed, markup_of
from crawlerd.site.formats.media import OfficeKind, document_kind, is_html
from crawlerd.site.helper_process import CallFailed, HelperPool, Limits, OverLimit, PendingCall
from crawlerd.site.model.document import Document
from crawlerd.site.parse.links import resolver_for
from crawlerd.site.parse.tree import ParsedPage, as_html, fitting_start, parse_and_use

LIMITS = Limits(cpu_seconds=10.0, memory_bytes=1024**3)
DOCUMENT_LIMITS = Limits(cpu_seconds=120.0, memory_bytes=2 * 1024**3)
PROCESSES = min(4, os.cpu_count() or 1)

_helpers = HelperPool(PROCESSES)


def check_rule(rule: ContentRule) -> None:
    """Raises ConfigError if the rule is invalid or the `content` extra is not installed."""
    if problems := list(rule.problems()):
        raise ConfigError(problems)
    if not rule.columns and not all(map(find_spec, ("html_to_markdown", "trafilatura", "pypdfium2"))):
        raise ConfigError(
            ["content: it needs an extra: in crawlerd's checkout, run pip install '.[content]'"]
        )


class Converter:
    """Reads documents' main content, or their rows, by one rule. It is not thread-safe."""

    def __init__(self, rule: ContentRule) -> None:
        check_rule(rule)
        self._rule = rule
        self._threads = ThreadPoolExecutor(PROCESSES, "convert")
        """Each keeps one helper busy with the documents of `begin`."""
        self._begun: dict[int, Future[Content]] = {}
        self._running: set[PendingCall[Content]] = set()
        self._is_closed = False
        self._problems: Counter[str] = Counter()
        self._empty_columns = {Column.of(each).name for each in rule.columns}

    @property
    def problems(self) -> dict[str, int]:
        return {
            **self._problems,
            **{f"the column {name} matched nowhere": 1 for name in sorted(self._empty_columns)},
        }

    def begin(self, document: Document) -> Future[Content]:
        """Queues a document that the caller will `read` later. The future is done when `read` need not wait."""
        future = self._begun[id(document)] = self._threads.submit(
            self._convert, document, self._run_cancellably
        )
        return future

    def read(self, document: Document) -> Content:
        """Returns the main content of a page, and all of any other text or document. Empty content has a problem."""
        with _reporting_failed_start():
            begun = self._begun.get(id(document))
            content = begun.result() if begun else self._convert(document, _helpers.run)
        if document.body_truncated and (not content.text or not document.charset):
            content = content._replace(problem=ContentProblem.TOO_LARGE)
        elif document.body_truncated:
            content = content._replace(problem=ContentProblem.CUT)
        elif document.refused_request:
            content = content._replace(problem=ContentProblem.REFUSED_REQUEST)
        elif not content.text.strip():
            content = Content("", content.problem or ContentProblem.EMPTY)
        if content.problem:
            self._problems[content.problem.value] += 1
        return content

    def rows(self, document: Document) -> list[dict[str, str]]:
        rows: list[dict[str, str]] = (
            orjson.loads(self.read(document).text or "[]") if _is_page(document) else []
        )
        self._empty_columns -= {name for row in rows for name, value in row.items() if value}
        return rows

    def forget(self, document: Document) -> None:
        """Call it for each document of `begin`, whether or not it was read."""
        del self._begun[id(document)]

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for call in self._running.copy():
            call.cancel()

    def _run_cancellably(self, call: Callable[[], Content], limits: Limits) -> Content:
        self._running.add(pending := _helpers.start(call, limits))
        try:
            if self._is_closed:
                pending.cancel()
            return pending.result()
        finally:
            self._running.discard(pending)

    def _call_for(
        self, document: Document, start: bytes | None = None
    ) -> tuple[Callable[[], Content], Limits] | None:
        """`start` is as much of the page as can be parsed, if that is not all of it."""
        if _is_page(document):
            markup = as_html(markup_of(document), document.content_type) if start is None else start
            use = partial(_convert_page, document.url, self._rule)
            return partial(parse_and_use, markup, use, is_cut=start is not None), LIMITS
        if (
            document.raw
            and not (document.is_requisite or self._rule.columns)
            and (kind := document_kind(document.raw))
        ):
            return partial(_convert_document, document.raw, kind, self._rule.form), DOCUMENT_LIMITS
        return None

    def _convert(
        self, document: Document, run: Callable[[Callable[[], Content], Limits], Content]
    ) -> Content:
        try:
            try:
                if call := self._call_for(document):
                    return run(*call)
                return Content(document.text, None if document.charset else ContentProblem.NOT_TEXT)
            except OverLimit:
                whole = as_html(markup_of(document), document.content_type) if _is_page(document) else b""
                if (start := fitting_start(whole)) == whole or not (call := self._call_for(document, start)):
                    raise
                return run(*call)
        except OverLimit:
            return Content("", ContentProblem.TOO_COSTLY)
        except (CallFailed, ChildProcessError):
            return Content("", ContentProblem.FAILED)


def _convert_page(url: str, rule: ContentRule, page: ParsedPage) -> Content:
    base = resolver_for(page.tree.tags("base"), url, "utf-8").base
    if rule.columns:
        return rows.extract(page.tree, base, rule, is_cut=page.is_cut)
    from crawlerd.site.content import markdown  # only the helper loads the `content` extra

    return markdown.convert(page.tree, base, rule, is_cut=page.is_cut)


def _convert_document(raw: bytes, kind: OfficeKind | Literal["pdf"], form: str) -> Content:
    from crawlerd.site.content import documents

    return documents.convert(raw, kind, form)


@contextmanager
def _reporting_failed_start() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CrawlerdError(f"cannot start a process to convert pages: {error.strerror}") from None


def _is_page(document: Document) -> bool:
    if document.is_requisite or document.change == "removed":
        return False
    return is_html(document.content_type) and document.raw is not None and bool(document.charset)


def extract_content(
    document: Document, form: str = "markdown", *, select: str = "", drop: Sequence[str] = ()
) -> str:
    """Returns a page's main content as `markdown` or `text`, and all of any other text or document.

    It is empty if `select` matches nothing, or the page cannot be converted within the limits.
    """
    return Converter(ContentRule(form, select, listed("drop", drop))).read(document).text
