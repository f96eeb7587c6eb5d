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
from .slow_clients import CROWD, ClientTooSlow, ImpatientWorker

log = logging.getLogger(__name__)

_CONNECTIONS = 4
_DATABASE_PATIENCE = 5.0
_MAX_CLIENTS = 900  # below the usual limit of 1,024 open files


class _ExceptionLogger(Logger):  # type: ignore[misc]
    """Sends the exceptions that gunicorn catches to crawlerd's log."""

    def exception(self, *_: object, **__: object) -> None:
        """Drops gunicorn's message, which quotes the request's URL and so may hold a secret."""
        # A slow client is logged when it is cut off. A route that aborts its reply has logged the reason.
        if not isinstance(sys.exception(), ClientTooSlow | ConnectionAbortedError):
            log.exception("unexpected error in the HTTP server")


def _heartbeat_folder() -> str:
    """gunicorn needs to make one empty file, even if the temporary folder has gone since the node started."""
    for folder in (tempfile.gettempdir(), "/dev/shm"):
        with suppress(OSError), tempfile.TemporaryFile(dir=folder):
            return folder
    return "/tmp"


def _close_after_chunks(worker: Any, request: Any) -> None:
    """Whatever follows a broken chunk must not be read as the next request."""
    if any(name == "TRANSFER-ENCODING" for name, _ in request.headers):
        request.force_close()


def _end_with_worker(arbiter: Any, worker: Any) -> None:
    """gunicorn would replace its worker in silence. The supervisor logs, counts and paces replacements."""
    os._exit(1)


def serve(
    settings: Settings, dsn: Dsn, listener: socket.socket, counts: SharedCounts, beat: Callable[[], None]
) -> None:
    os.setpgid(0, 0)  # gunicorn would take a terminal's Ctrl-C as an order to drop open requests
    arbiter = os.getpid()

    def keep_beating(worker: Any, context: Context) -> None:
        while True:
            beat()
            if not worker.alive:
                context.stopping.set()
            time.sleep(0.2)

    class Server(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            options = {
                "bind": f"fd://{listener.detach()}",
                "worker_class": ImpatientWorker,
                "workers": 1,
                "threads": THREADS + CROWD,
                "worker_connections": _MAX_CLIENTS,
                "graceful_timeout": int(settings.shutdown_grace_seconds),
                "timeout": 15,
                "loglevel": "critical",
                "logger_class": _ExceptionLogger,
                "control_socket_disable": True,
                "worker_tmp_dir": _heartbeat_folder(),
                "forwarded_allow_ips": "",
                "limit_request_line": 8190,
                "post_fork": lambda _arbiter, _worker: process.die_with(arbiter),
                "post_worker_init": self.start_beating,
                "pre_request": _close_after_chunks,
                "child_exit": _end_with_worker,
            }
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> object:
            counts.count_as("web")
            database = Database(dsn, _CONNECTIONS, _DATABASE_PATIENCE)
            self.context = Context(settings, database, Metrics(), counts)
            return create_app(self.context)

        def start_beating(self, worker: Any) -> None:
            threading.Thread(target=keep_beating, args=(worker, self.context), daemon=True).start()

    Server().run()
