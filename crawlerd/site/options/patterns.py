"""Regular expressions over URLs.

Python's `re` can take exponential time, so it is used only for a local user's patterns. A remote
caller's patterns run on RE2, whose time is at most proportional to the pattern's size times the URL's length.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from crawlerd.text import is_printable, printable

MAX_PATTERNS = 100
MAX_CHARACTERS = 2000
"""Bounds the time that compiling one list takes."""
MAX_INSTRUCTIONS = 1000
"""Bounds the work that one list does for each character of a URL."""
_MEMORY_PER_PATTERN = 512 * 1024
_MEMORY_PER_LIST = 16 * 1024 * 1024
_DIFFERS_IN_RE2 = re.compile(r"\[:|\{,")

Matcher = Callable[[str], bool]


def any_of(patterns: Sequence[str], *, linear: bool) -> Matcher:
    """Returns a test of whether any pattern occurs in a URL. Raises ValueError for unusable patterns."""
    if not patterns:
        return lambda url: False
    if linear:
        _check_linear(patterns)
        return _joined(patterns)
    compiled = [_python_pattern(pattern) for pattern in patterns]
    others = [each for each in compiled if not _means_the_same_in_re2(each.pattern)]
    plain = [each.pattern for each in compiled if each not in others]
    is_plain_match = _joined(plain) if plain else lambda url: False
    return lambda url: is_plain_match(url) or any(pattern.search(url) for pattern in others)


def _joined(patterns: Sequence[str]) -> Matcher:
    """One RE2 program reads a URL once, however many patterns it holds."""
    import re2

    program = re2.compile("|".join(f"(?:{each})" for each in patterns).encode(), _options(_MEMORY_PER_LIST))
    return lambda url: program.search(url.encode(errors="replace")) is not None


def _means_the_same_in_re2(pattern: str) -> bool:
    if not pattern.isascii() or _DIFFERS_IN_RE2.search(pattern):
        return False
    try:
        _linear_program(pattern)
    except ValueError:
        return False
    return True


def _python_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{printable(pattern, 100)} is not a regular expression: {error}") from None


def _check_linear(patterns: Sequence[str]) -> None:
    if len(patterns) > MAX_PATTERNS or sum(map(len, patterns)) > MAX_CHARACTERS:
        raise ValueError(f"expected at most {MAX_PATTERNS} patterns, of {MAX_CHARACTERS} characters in all")
    instructions = 0
    for pattern in patterns:
        instructions += _linear_program(pattern).programsize
        _linear_program(
            f"(?:{pattern})"
        )  # An unclosed \Q would swallow the patterns that are joined after it.
        if instructions > MAX_INSTRUCTIONS:
            raise ValueError(
                f"the patterns need over {MAX_INSTRUCTIONS} instructions; use fewer, or smaller counts in {{}}"
            )


def _linear_program(pattern: str) -> Any:
    import re2

    if not is_printable(pattern):
        raise ValueError(f"{printable(pattern, 100)} has a control character")
    # Folding the case of a Unicode class takes RE2 milliseconds each time, before any limit applies.
    if {"p", "P"} & set(re.findall(r"\\(.)", pattern)):
        raise ValueError(f"{printable(pattern, 100)} has a Unicode class, but URLs are ASCII")
    try:
        return re2.compile(pattern.encode(), _options(_MEMORY_PER_PATTERN))
    except re2.error as error:
        cause = printable(error.args[0].decode(errors="replace"), 100)
        raise ValueError(
            f"{printable(pattern, 100)} is not a regular expression in RE2's syntax,"
            f" which has no lookarounds or backreferences: {cause}"
        ) from None


def _options(memory: int) -> Any:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # URLs are ASCII, and UTF-8 makes programs much larger
    options.max_mem = memory
    options.never_capture = True
    options.log_errors = False
    return options
