"""The program that converts pages for `converter`. The kernel ends it when a page passes a limit."""

import pickle
import resource
import signal
import sys
from contextlib import suppress

from crawlerd.site.content.converter import Conversion
from crawlerd.site.content.main_content import Content, ContentProblem
from crawlerd.site.content.markdown import convert

MAX_MEMORY_BYTES = 1024**3


def serve() -> None:
    """Answers jobs until the parent closes the pipe or dies."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is already in force
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        sys.stdout.buffer.write(pickle.dumps(_answer(pickle.load(sys.stdin.buffer))))
        sys.stdout.buffer.flush()


def _answer(job: Conversion) -> Content:
    signal.setitimer(signal.ITIMER_PROF, job.cpu_seconds)  # SIGPROF kills, even inside native code
    try:
        return convert(job.markup, job.content_type, job.url, job.rule)
    except MemoryError:
        return Content("", ContentProblem.TOO_COSTLY)
    except Exception:
        return Content("", ContentProblem.FAILED)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
