"""Measures and kills all the processes of a browser."""

from contextlib import suppress

import psutil


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def private_bytes(pid: int) -> int:
    """Returns the memory of a process's descendants, without the program files that they share."""
    total = 0
    for process in descendants(pid):
        with suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)
    return total


def kill_descendants(pid: int) -> None:
    for process in descendants(pid):
        with suppress(psutil.Error):
            process.kill()
