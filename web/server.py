"""Runs the app under gunicorn, on a socket that the supervisor has bound."""

import logging
import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from crawlerd import process
from crawlerd.config.settings import Settings
from crawlerd.db.database import Database, Dsn
from crawlerd.metrics import Metrics
from crawlerd.shared_counts import SharedCounts

from .app import create_app
from .context import THREADS, Context
from .slow_clients import MAX_WAITING_THREADS, ClientTimeoutWorker, ClientTooSlow

log = logging.getLogger(__name__)

_DATABASE_CONNECTIONS = 4
_DATABASE_TIMEOUT = 5.0
_KEEP_ALIVE_SECONDS = 620
"""A load balancer must close an idle connection first. Most do so after 60 s, and Google's after 600 s."""
_MAX_CLIENTS = 900  # below the usual limit of 1,024 open files


class _ExceptionLogger(Logger):  # type: ignore[misc]
    """Sends the exceptions that gunicorn catches to crawlerd's log."""

    def exception(self, *_: object, **__: object) -> None:
        """Drops gunicorn's message, which quotes the request's URL and so may hold a secret."""
        # A slow client is logged when it is cut off. A route that aborts its reply has logged the reason.
        if not isinstance(sys.exception(), ClientTooSlow | ConnectionAbortedError):
            log.exception("unexpected error in the HTTP server")


def _heartbeat_folder() -> str:
    """Finds a writable folder for gunicorn's heartbeat file. The temporary folder may be gone by now."""
    for folder in (tempfile.gettempdir(), "/dev/shm"):
        with suppress(OSError), tempfile.TemporaryFile(dir=folder):
            return folder
    return "/tmp"


def _close_after_chunks(worker: Any, request: Any) -> None:
    """Closes the connection after a chunked request, so that bytes after a bad chunk are not read as a request."""
    if any(name == "TRANSFER-ENCODING" for name, _ in request.headers):
        request.force_close()


def _end_with_worker(arbiter: Any, worker: Any) -> None:
    """Exits when gunicorn's worker dies, so that the supervisor logs, counts and delays the restart."""
    os._exit(1)


def serve(
    settings: Settings, dsn: Dsn, listener: socket.socket, counts: SharedCounts, beat: Callable[[], None]
) -> None:
    os.setpgid(0, 0)  # otherwise a terminal's Ctrl-C would reach gunicorn, which would drop open requests
    arbiter = os.getpid()

    def send_heartbeats(worker: Any, context: Context) -> None:
        while True:
            beat()
            if not worker.alive:
                context.stopping.set()
            time.sleep(0.2)

    class Server(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            options = {
                "bind": f"fd://{listener.detach()}",
                "worker_class": ClientTimeoutWorker,
                "workers": 1,
                "threads": THREADS + MAX_WAITING_THREADS,
                "worker_connections": _MAX_CLIENTS,
                "graceful_timeout": int(settings.shutdown_grace_seconds),
                "timeout": 15,
                "keepalive": _KEEP_ALIVE_SECONDS,
                "loglevel": "critical",
                "logger_class": _ExceptionLogger,
                "control_socket_disable": True,
                "worker_tmp_dir": _heartbeat_folder(),
                "forwarded_allow_ips": "",
                "limit_request_line": 8190,
                "post_fork": lambda _arbiter, _worker: process.die_with(arbiter),
                "post_worker_init": self.start_heartbeats,
                "pre_request": _close_after_chunks,
                "child_exit": _end_with_worker,
            }
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> object:
            counts.count_as("web")
            database = Database(dsn, _DATABASE_CONNECTIONS, _DATABASE_TIMEOUT)
            self.context = Context(settings, database, Metrics(), counts)
            return create_app(self.context)

        def start_heartbeats(self, worker: Any) -> None:
            threading.Thread(target=send_heartbeats, args=(worker, self.context), daemon=True).start()

    Server().run()
