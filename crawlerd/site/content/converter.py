"""Reads pages' main content in helper processes, which limit its cost and let a crawl convert on other cores."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.site.content.main_content import Content, ContentProblem, ContentRule, listed, markup_of
from crawlerd.site.formats.media import is_html
from crawlerd.site.helper_process import CallFailed, HelperPool, Limits, OverLimit, PendingCall
from crawlerd.site.model.document import Document
from crawlerd.site.parse.tree import ParsedPage, as_html, fitting_start, parse_and_use

LIMITS = Limits(cpu_seconds=10.0, memory_bytes=1024**3)
PROCESSES = min(4, os.cpu_count() or 1)

_helpers = HelperPool(PROCESSES)


def check_rule(rule: ContentRule) -> None:
    """Raises ConfigError if the rule is invalid or the `content` extra is not installed."""
    if problems := list(rule.problems()):
        raise ConfigError(problems)
    if find_spec("html_to_markdown") is None:
        raise ConfigError(
            ["content: it needs an extra: in crawlerd's checkout, run pip install '.[content]'"]
        )


class Converter:
    """Reads documents' main content by one rule. It is not thread-safe."""

    def __init__(self, rule: ContentRule) -> None:
        check_rule(rule)
        self._rule = rule
        self._pending: dict[int, PendingCall[Content]] = {}
        self.problems: Counter[str] = Counter()

    def begin(self, document: Document) -> None:
        """Starts converting a document that the caller will soon `read`. Begin at most PROCESSES at once."""
        if _is_page(document) and id(document) not in self._pending:
            with _reporting_failed_start():
                self._pending[id(document)] = _helpers.start(self._call_for(document), LIMITS)

    def read(self, document: Document) -> Content:
        """Returns a page's main content, and any other text document whole."""
        if not _is_page(document):
            return Content(document.text)
        with _reporting_failed_start():
            content = self._result_for(document)
        if content.problem:
            self.problems[content.problem.value] += 1
        return content

    def close(self) -> None:
        while self._pending:
            self._pending.popitem()[1].cancel()

    def _call_for(self, document: Document, start: bytes | None = None) -> Callable[[], Content]:
        """`start` is as much of the page as can be parsed, if that is not all of it."""
        markup = as_html(markup_of(document), document.content_type) if start is None else start
        return partial(
            parse_and_use, markup, partial(_convert, document.url, self._rule), is_cut=start is not None
        )

    def _result_for(self, document: Document) -> Content:
        pending = self._pending.pop(id(document), None)
        try:
            try:
                return pending.result() if pending else _helpers.run(self._call_for(document), LIMITS)
            except OverLimit:
                whole = as_html(markup_of(document), document.content_type)
                if (start := fitting_start(whole)) == whole:
                    raise
                return _helpers.run(self._call_for(document, start), LIMITS)
        except OverLimit:
            return Content("", ContentProblem.TOO_COSTLY)
        except (CallFailed, ChildProcessError):
            return Content("", ContentProblem.FAILED)


def _convert(url: str, rule: ContentRule, page: ParsedPage) -> Content:
    from crawlerd.site.content import markdown  # only the helper loads the `content` extra

    return markdown.convert(page.tree, url, rule, is_cut=page.is_cut)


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
    """Returns a page's main content as `markdown` or `text`, and any other text document whole.

    It is empty if `select` matches nothing, or the page cannot be converted within the limits.
    """
    return Converter(ContentRule(form, select, listed("drop", drop))).read(document).text
