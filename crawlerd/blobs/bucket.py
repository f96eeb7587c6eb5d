"""Objects in S3 or Google Cloud Storage.

obstore hangs in a child that is forked after its first use, and several of crawlerd's processes fork. So none of
them loads it: each starts bucket_agent.py when it first needs a bucket, and hands it one socket for each request.
"""

import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from crawlerd.blobs.objects import BucketUnavailable, StoredObject

NEEDS_EXTRA = "a bucket needs an extra: in crawlerd's checkout, run pip install '.[s3]'"
_AT_ONCE = 16
_TIMEOUT = 8.0
_SLOWEST_BYTES_PER_SECOND = 250_000


def has_extra() -> bool:
    return find_spec("obstore") is not None


class _Request(NamedTuple):
    verb: Literal["write", "read", "delete"]
    name: str
    content: bytes = b""


class Agent:
    """This process's agent, which ends as soon as its standard input is closed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def connect(self) -> socket.socket:
        """Returns a socket for one request. An agent that has died is replaced."""
        ours, theirs = socket.socketpair()
        with theirs, self._lock:
            if self._running and self._running[0].poll() is not None:
                self._let_go()
            self._running = self._running or _start_agent()
            socket.send_fds(self._running[1], [b"."], [theirs.fileno()])
        return ours

    def stop(self) -> None:
        """The next request starts a new agent, which reads the environment anew."""
        with self._lock:
            self._let_go()

    def disown(self) -> None:
        """A forked child must neither keep its parent's agent alive nor wait for a lock that it inherited."""
        self._lock = threading.Lock()
        self._let_go()

    def _let_go(self) -> None:
        if self._running:
            process, control = self._running
            self._running = None
            control.close()
            process.wait()  # in a forked child this returns at once


def _start_agent() -> tuple[subprocess.Popen[bytes], socket.socket]:
    control, theirs = socket.socketpair()
    control.settimeout(_TIMEOUT)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("bucket_agent.py")],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # after Ctrl-C its parent still has bodies to write and read
        )
    return process, control


AGENT = Agent()
os.register_at_fork(after_in_child=AGENT.disown)


class Bucket:
    def __init__(self, location: str) -> None:
        self._location = location

    def write(self, name: str, content: bytes) -> None:
        self._ask([_Request("write", name, content)], len(content))

    def read(self, objects: Sequence[StoredObject]) -> list[bytes | None]:
        contents: list[bytes | None] = []
        for start in range(0, len(objects), _AT_ONCE):
            batch = objects[start : start + _AT_ONCE]
            size = sum(each.size for each in batch)
            contents += self._ask([_Request("read", each.name) for each in batch], size)
        return contents

    def delete(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), _AT_ONCE):
            self._ask([_Request("delete", name) for name in names[start : start + _AT_ONCE]], 0)

    def _ask(self, requests: Sequence[_Request], size: int) -> list[bytes | None]:
        """Sends every request before it reads a reply, so that they run in parallel."""
        timeout = _TIMEOUT + size / _SLOWEST_BYTES_PER_SECOND
        try:
            with ExitStack() as stack:
                lines = [stack.enter_context(AGENT.connect()) for _ in requests]
                for line, request in zip(lines, requests, strict=True):
                    line.settimeout(timeout)
                    line.sendall(pickle.dumps((self._location, *request)))
                return [self._reply(line) for line in lines]
        except TimeoutError:
            cause = f"no reply within {timeout:.0f} s"
        except (OSError, EOFError, pickle.UnpicklingError):
            cause = "the process that talks to it ended or could not start" if has_extra() else NEEDS_EXTRA
        raise BucketUnavailable(self._location, cause)

    def _reply(self, line: socket.socket) -> bytes | None:
        with line.makefile("rb") as stream:
            reply: bytes | str | None = pickle.load(stream)
        if isinstance(reply, str):
            raise BucketUnavailable(self._location, reply)
        return reply
