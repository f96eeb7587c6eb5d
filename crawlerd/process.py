"""Operating system calls for CPU affinity, memory and systemd. Each does nothing where it is not supported."""

import ctypes
import math
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crawlerd.errors import CrawlerdError

_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_M_ARENA_MAX = -8
_EXTEND_EVERY_SECONDS = 2.0
_cores_before_pinning: set[int] = set()


def die_with(parent: int) -> None:
    """Has the kernel kill this process when its parent exits."""
    if hasattr(_LIBC, "prctl"):
        _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int:
    """Returns how many cores this process may run on, capped by the CPU quota of its container or systemd unit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        [cgroups / "cpu" / "cpu.cfs_quota_us", cgroups / "cpu" / "cpu.cfs_period_us"],
        [cgroups / "cpu.max"],
    ]
    with suppress(OSError):
        group = Path(own.read_text().strip().rpartition("::/")[2])
        quotas += [[cgroups / each / "cpu.max"] for each in (group, *group.parents)]
    for files in quotas:
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def cores_for_browsers() -> list[int]:
    """A command's browsers may use all its cores. A pinned fetcher's get the others, so that syncs are not held up."""
    if _cores_before_pinning or not hasattr(os, "sched_getaffinity"):
        return sorted(_cores_before_pinning)
    with suppress(OSError):
        return sorted(os.sched_getaffinity(os.getppid()) - os.sched_getaffinity(0))
    return []


def pin_to_core(number: int) -> None:
    """Pins this process to one core, where its threads pass the GIL to each other far more cheaply."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        with suppress(OSError):
            os.sched_setaffinity(0, {cores[number % len(cores)]})
            # Without SCHED_BATCH, each thread that wakes preempts the running thread, and then blocks on the GIL.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def pin_all_but_helpers() -> None:
    """Pins a command to the core that the kernel has chosen for it. Its helper processes may still use them all."""
    if hasattr(_LIBC, "sched_getcpu"):
        _cores_before_pinning.update(cores := sorted(os.sched_getaffinity(0)))
        pin_to_core(cores.index(_LIBC.sched_getcpu()))


def cores_for_helpers() -> set[int]:
    """Returns an empty set if the system does not say."""
    return _cores_before_pinning or (os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set())


def resident_bytes() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def share_one_heap() -> None:
    """Limits glibc to one malloc arena. By default threads get separate arenas, and each holds on to freed memory."""
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


def find_temporary_folder() -> None:
    """Falls back to /dev/shm, which may be the only writable folder in a read-only container."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        if not os.access("/dev/shm", os.W_OK):
            raise CrawlerdError("there is no folder for temporary files; set TMPDIR to one") from None
        tempfile.tempdir = "/dev/shm"


def notify_systemd(address: str | None, state: str) -> None:
    """Sends an sd_notify datagram to `address`, the value of NOTIFY_SOCKET."""
    if address:
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto(
                state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address
            )


@contextmanager
def extending_start_timeout() -> Iterator[None]:
    """Keeps systemd from killing a start that takes long. The thread ends with the block, before any fork."""
    done = threading.Event()

    def keep_extending() -> None:
        while not done.wait(_EXTEND_EVERY_SECONDS):
            notify_systemd(os.environ.get("NOTIFY_SOCKET"), "EXTEND_TIMEOUT_USEC=60000000")

    thread = threading.Thread(target=keep_extending)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
