"""A TCP relay on loopback that can cut its connections, or swallow their bytes without closing them."""

import socket
import threading
from contextlib import suppress

from psycopg.conninfo import conninfo_to_dict, make_conninfo


def pipe(source, sink, is_lost=lambda: False):
    with suppress(OSError):
        while data := source.recv(65536):
            if not is_lost():
                sink.sendall(data)
    if not is_lost():
        hang_up(source, sink)


def hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class Relay:
    """Stands between a node and Postgres."""

    def __init__(self, dsn):
        self._upstream = conninfo_to_dict(dsn)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open, self._lost = set(), set()
        self.refuses = False
        self.dsn = make_conninfo(dsn, host="127.0.0.1", port=self._listener.getsockname()[1])
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        hang_up(self._listener)
        self._listener.close()
        self.cut()

    def cut(self):
        for pair in self._open.copy():
            hang_up(*pair)

    def black_hole(self):
        """The connections that are open now never carry another byte, and neither end is told."""
        self._lost |= self._open

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self._listener.accept()[0],), daemon=True).start()

    def _connect(self):
        host, port = self._upstream["host"], int(self._upstream.get("port", 5432))
        if not host.startswith("/"):
            return socket.create_connection((host, port))
        server = socket.socket(socket.AF_UNIX)
        try:
            server.connect(f"{host}/.s.PGSQL.{port}")
        except OSError:
            server.close()
            raise
        return server

    def _relay(self, client):
        with client, suppress(OSError), self._connect() as server:
            if self.refuses:
                return
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open.add(pair := (client, server))
            back = threading.Thread(
                target=pipe, args=(server, client, lambda: pair in self._lost), daemon=True
            )
            back.start()
            pipe(client, server, lambda: pair in self._lost)
            back.join()
            self._open.discard(pair)
