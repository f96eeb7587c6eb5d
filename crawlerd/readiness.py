"""What keeps this node from its work. Any of its processes can report it, and /readyz reads it."""

import mmap
import time
from enum import Enum


class NotReady(Enum):
    """The values are what /readyz answers, so they hold nothing from outside."""

    DATABASE = "database unavailable"
    TEMPORARY_FOLDER = "temporary folder unusable"
    CRASH_LOOP = "a worker keeps crashing"


_SLOTS = {trouble: slot for slot, trouble in enumerate(NotReady)}
# When each trouble lapses. The supervisor imports this module before it forks, so its children share the memory.
_lapses_at = memoryview(mmap.mmap(-1, 8 * len(NotReady))).cast("d")


def report(trouble: NotReady, seconds: float) -> None:
    """The node is not ready for that long. A trouble that lasts is reported again, so nobody has to clear it."""
    slot = _SLOTS[trouble]
    _lapses_at[slot] = max(_lapses_at[slot], time.monotonic() + seconds)


def current() -> list[NotReady]:
    now = time.monotonic()
    return [trouble for trouble, slot in _SLOTS.items() if _lapses_at[slot] > now]
