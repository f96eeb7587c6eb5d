"""The reasons why this node is not ready. Any of its processes can report a reason, and /readyz reads them."""

import mmap
import time
from enum import Enum


class NotReady(Enum):
    """/readyz shows these values to anyone, so they are fixed texts."""

    DATABASE = "database unavailable"
    TEMPORARY_FOLDER = "temporary folder unusable"
    SHORTAGE = "short of memory, threads or file descriptors"
    CRASH_LOOP = "a worker keeps crashing"


_SLOTS = {reason: slot for slot, reason in enumerate(NotReady)}
# When each reason expires. The supervisor imports this module before it forks, so its children share the memory.
_lapses_at = memoryview(mmap.mmap(-1, 8 * len(NotReady))).cast("d")


def report(reason: NotReady, seconds: float) -> None:
    """Marks the node as not ready for `seconds`. A lasting fault is reported again, so nothing has to clear it."""
    slot = _SLOTS[reason]
    _lapses_at[slot] = max(_lapses_at[slot], time.monotonic() + seconds)


def current() -> list[NotReady]:
    now = time.monotonic()
    return [reason for reason, slot in _SLOTS.items() if _lapses_at[slot] > now]
