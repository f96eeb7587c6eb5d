"""Runs the app under gunicorn, on a socket that the supervisor has bound."""

import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gunicorn.app.base import BaseApplication

from crawlerd import metrics, process
from crawlerd.config.settings import Settings
from crawlerd.db.database import Database, Dsn
from crawlerd.metrics import Metrics

from .app import create_app
from .context import THREADS, Context

_CONNECTIONS = 4
_DATABASE_PATIENCE = 5.0


def serve(
    settings: Settings, dsn: Dsn, listener: socket.socket, metrics_folder: Path, beat: Callable[[], None]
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
                "worker_class": "gthread",
                "workers": 1,
                "threads": THREADS,
                "graceful_timeout": int(settings.shutdown_grace_seconds),
                "timeout": 15,
                "loglevel": "critical",
                "control_socket_disable": True,
                "worker_tmp_dir": str(metrics_folder),
                "forwarded_allow_ips": "",
                "limit_request_line": 8190,
                "post_fork": lambda _arbiter, _worker: process.die_with(arbiter),
                "post_worker_init": self.start_beating,
            }
            for name, value in options.items():
                self.cfg.set(name, value)

        def load(self) -> object:
            metrics.share_in(metrics_folder, "web")
            database = Database(dsn, _CONNECTIONS, _DATABASE_PATIENCE)
            self.context = Context(settings, database, Metrics(), metrics_folder)
            return create_app(self.context)

        def start_beating(self, worker: Any) -> None:
            threading.Thread(target=keep_beating, args=(worker, self.context), daemon=True).start()

    Server().run()
