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

Matcher = Callable[[str], bool]


def any_of(patterns: Sequence[str], *, linear: bool) -> Matcher:
    """Returns a test of whether any pattern occurs in a URL. Raises ValueError for unusable patterns."""
    if linear:
        programs = _linear_programs(patterns)
        return lambda url: any(program.search(url.encode(errors="replace")) for program in programs)
    compiled = [_python_pattern(pattern) for pattern in patterns]
    return lambda url: any(pattern.search(url) for pattern in compiled)


def _python_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{printable(pattern, 100)} is not a regular expression: {error}") from None


def _linear_programs(patterns: Sequence[str]) -> list[Any]:
    if len(patterns) > MAX_PATTERNS or sum(map(len, patterns)) > MAX_CHARACTERS:
        raise ValueError(f"expected at most {MAX_PATTERNS} patterns, of {MAX_CHARACTERS} characters in all")
    programs, instructions = [], 0
    for pattern in patterns:
        programs.append(_linear_program(pattern))
        instructions += programs[-1].programsize
        if instructions > MAX_INSTRUCTIONS:
            raise ValueError(
                f"the patterns need over {MAX_INSTRUCTIONS} instructions; use fewer, or smaller counts in {{}}"
            )
    return programs


def _linear_program(pattern: str) -> Any:
    import re2

    if not is_printable(pattern):
        raise ValueError(f"{printable(pattern, 100)} has a control character")
    # Folding the case of a Unicode class takes RE2 milliseconds each time, before any limit applies.
    if {"p", "P"} & set(re.findall(r"\\(.)", pattern)):
        raise ValueError(f"{printable(pattern, 100)} has a Unicode class, but URLs are ASCII")
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # URLs are ASCII, and UTF-8 makes programs much larger
    options.max_mem = _MEMORY_PER_PATTERN
    options.never_capture = True
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = printable(error.args[0].decode(errors="replace"), 100)
        raise ValueError(
            f"{printable(pattern, 100)} is not a regular expression in RE2's syntax,"
            f" which has no lookarounds or backreferences: {cause}"
        ) from None
