"""Cuts the browser process off from the network, and keeps it from slowing the fetcher."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_PR_SET_CHILD_SUBREAPER = 36
_NOBODY = 65534
_NICENESS = 2

# These flags block the network even without namespaces: all traffic goes to a proxy, and no name resolves.
NO_NETWORK_FLAGS = (
    "--proxy-server=http://no-network.invalid",
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
)


def leave_the_network() -> bool:
    """Moves this process into a network namespace without interfaces, if the system allows. It must have no threads.

    Root appears as another user there, since Chromium will not start its sandbox as root.
    """
    libc, user, group = ctypes.CDLL(None), os.geteuid(), os.getegid()
    if not hasattr(libc, "unshare") or libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
        return False
    with suppress(OSError):  # some systems grant the namespace but no rights in it
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/gid_map").write_text(f"{group or _NOBODY} {group} 1")
        Path("/proc/self/uid_map").write_text(f"{user or _NOBODY} {user} 1")
    return True


def become_subreaper() -> None:
    """Keeps every process of the browser among this one's descendants, so that all can be found and ended."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "prctl"):
        libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)


def lower_priority(cores: set[int]) -> None:
    """Lowers this process's priority, and moves it to these cores if any are given."""
    if cores and hasattr(os, "sched_setaffinity"):
        with suppress(OSError):
            os.sched_setaffinity(0, cores)
    os.nice(_NICENESS)
