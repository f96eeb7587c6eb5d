"""Forks child processes, and replaces any that dies or stops sending heartbeats. It has no threads."""

import gc
import logging
import mmap
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn, Self

from crawlerd import process, readiness
from crawlerd.logs import fields

log = logging.getLogger(__name__)

Heartbeat = Callable[[], None]

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SIGNALS = (*_STOP_SIGNALS, signal.SIGCHLD)
_CRASHED = 70
_HANDBACK_SECONDS = 5.0
# A crash loop is this many deaths in a row, each of a child that had run for less than STEADY_SECONDS.
_DEATHS_IN_A_LOOP = 5
STEADY_SECONDS = 10.0
_NOT_READY_SECONDS = 2.0


class Demand:
    """Lets any child ask for another child to run. Create it before forking. A request lasts `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._until = memoryview(mmap.mmap(-1, 8)).cast("d")

    def renew(self) -> None:
        self._until[0] = time.monotonic() + self._seconds

    @property
    def is_on(self) -> bool:
        return time.monotonic() < self._until[0]


@dataclass
class Child:
    role: str
    slot: str
    main: Callable[[Heartbeat], None]
    demand: Demand | None = None
    """If this is set, the child is started only on demand, and exits by itself."""
    pid: int = 0
    started_at: float = 0.0
    start_at: float = 0.0
    immediate_deaths: int = 0
    early_deaths: int = 0
    was_killed: bool = False


class Supervisor:
    def __init__(
        self,
        children: Sequence[Child],
        grace: float,
        heartbeat_timeout: float,
        on_restart: Callable[[str, str], None],
    ) -> None:
        """`on_restart` gets the child's role and the reason: `died`, `crashed`, `silent` or `recycled`."""
        self._children = children
        self._grace = grace
        self._heartbeat_timeout = heartbeat_timeout
        self._on_restart = on_restart
        self._heartbeats = memoryview(mmap.mmap(-1, 8 * len(children))).cast("d")
        self._checked_at = time.monotonic()
        self._stopping = False
        self.stop_requests = 0

    def __enter__(self) -> Self:
        self._wakeup, self._wakeup_sender = socket.socketpair()
        self._wakeup_sender.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_sender.fileno(), warn_on_full_buffer=False)
        # A signal that the caller ignores, as nohup does SIGHUP, stays ignored.
        wanted = [n for n in _SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
        self._handlers = {number: signal.signal(number, self._on_signal) for number in wanted}
        gc.freeze()  # children then share the parent's pages instead of copying them at each collection
        self.check_children(0)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self._signal_all(signal.SIGTERM)
        deadline, requests = time.monotonic() + self._grace + _HANDBACK_SECONDS, self.stop_requests
        while any(child.pid for child in self._children):
            if time.monotonic() > deadline:
                self._signal_all(signal.SIGKILL)
            elif self.stop_requests > requests:  # a second Ctrl-C ends the grace period
                self._signal_all(signal.SIGTERM)
                requests = self.stop_requests
            self.check_children(0.1)
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._wakeup.close()
        self._wakeup_sender.close()

    @property
    def all_started(self) -> bool:
        return all(
            child.demand or (child.pid and self._heartbeats[at] > child.started_at)
            for at, child in enumerate(self._children)
        )

    def check_children(self, timeout: float) -> None:
        """Waits for a signal or the timeout, then reaps and replaces children."""
        if select.select([self._wakeup], [], [], timeout)[0]:
            self._wakeup.recv(4096)
        self._reap()
        now = time.monotonic()
        was_frozen, self._checked_at = now - self._checked_at > self._heartbeat_timeout / 2, now
        for at, child in enumerate(self._children):
            if was_frozen:  # The supervisor was suspended, so its children may have been too.
                self._heartbeats[at] = now
            if child.pid and now - self._heartbeats[at] > self._heartbeat_timeout:
                child.was_killed = True
                os.kill(child.pid, signal.SIGKILL)
            is_wanted = (
                not self._stopping and not self.stop_requests and (not child.demand or child.demand.is_on)
            )
            if is_wanted and not child.pid and now >= child.start_at:
                self._fork(at, child)
            self._watch_for_crash_loop(at, child)

    def _watch_for_crash_loop(self, at: int, child: Child) -> None:
        is_looping = child.early_deaths >= _DEATHS_IN_A_LOOP
        if child.pid and self._heartbeats[at] - child.started_at >= STEADY_SECONDS:
            child.early_deaths = 0
            if is_looping:
                log.info("a child has stopped crashing", extra=fields(slot=child.slot))
        elif is_looping:
            readiness.report(readiness.NotReady.CRASH_LOOP, _NOT_READY_SECONDS)

    def _on_signal(self, number: int, _: object) -> None:
        self.stop_requests += number in _STOP_SIGNALS

    def _signal_all(self, number: int) -> None:
        for child in self._children:
            if child.pid:
                os.kill(child.pid, number)
                os.kill(child.pid, signal.SIGCONT)

    def _reap(self) -> None:
        # As PID 1 it also inherits orphans, which nobody else would reap.
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in self._children:
                    if child.pid == ended[0]:
                        self._note_end(child, os.waitstatus_to_exitcode(ended[1]))

    def _note_end(self, child: Child, code: int) -> None:
        now, child.pid = time.monotonic(), 0
        if self._stopping or self.stop_requests or (child.demand and code == 0):
            return
        reason = "silent" if child.was_killed else {0: "recycled", _CRASHED: "crashed"}.get(code, "died")
        child.immediate_deaths = child.immediate_deaths + 1 if now - child.started_at < 1 else 0
        child.start_at = now + min(2.0, 0.1 * child.immediate_deaths)
        log.warning("replacing a child", extra=fields(slot=child.slot, reason=reason, exit=code))
        self._on_restart(child.role, reason)
        if child.demand:  # Its replacement must free its job. Its deaths say nothing about the node.
            child.demand.renew()
            return
        if reason == "recycled":  # The child ended by choice, so it was able to work.
            child.early_deaths = 0
            return
        child.early_deaths += 1
        if child.early_deaths == _DEATHS_IN_A_LOOP:
            log.error("a child keeps crashing, so this node is not ready", extra=fields(slot=child.slot))

    def _fork(self, at: int, child: Child) -> None:
        child.started_at = self._heartbeats[at] = time.monotonic()
        child.was_killed = False
        sys.stdout.flush()
        parent, mask = os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            child.pid = os.fork()
            if not child.pid:
                self._run_child(at, child, parent)
        except OSError as error:  # out of memory or of processes, which may pass
            log.error("cannot start a child: %s", error.strerror, extra=fields(slot=child.slot))
            self._note_end(child, _CRASHED)
            return
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        log.info("started a child", extra=fields(slot=child.slot, child=child.pid))

    def _run_child(self, at: int, child: Child, parent: int) -> NoReturn:
        def heartbeat() -> None:
            if os.getppid() not in (parent, own_pid):  # for systems without a parent-death signal
                os._exit(1)
            self._heartbeats[at] = time.monotonic()

        code, own_pid = _CRASHED, os.getpid()
        try:
            process.die_with(parent)
            signal.set_wakeup_fd(-1)
            for number in _SIGNALS:  # Ctrl-C reaches the whole group, but only the supervisor acts on it
                signal.signal(
                    number, signal.SIG_IGN if number in (signal.SIGINT, signal.SIGHUP) else signal.SIG_DFL
                )
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
            child.main(heartbeat)
            code = 0
        except SystemExit as ending:
            code = _CRASHED if ending.code else 0
        except BaseException:
            log.exception("%s crashed", child.slot)
        finally:
            os._exit(code)
