"""One HTTP/1.1 connection, over a socket that is already connected to an address that the guard allowed."""

import re
import select
import ssl
from collections.abc import Mapping
from io import BufferedReader
from typing import cast

from crawlerd.net.response import Response
from crawlerd.net.sockets import DeadlineSocket

_BUFFER_BYTES = 64 * 1024
# RFC 9112 sections 3 and 5. A line break in a path or a header would let it forge further headers.
_REQUEST_HEAD = re.compile(r"[A-Z]+ [!-~]+ HTTP/1\.1(?:\r\n[-!#$%&'*+.^_`|~\w]+: [^\0\r\n]*)*", re.ASCII)


def request_head(method: str, path: str, headers: Mapping[str, str], body: bytes | None) -> bytes:
    """Raises ValueError for a path or a header that HTTP cannot carry."""
    lines = [f"{method} {path} HTTP/1.1", *map(": ".join, headers.items())]
    if body is not None or method == "POST":
        lines.append(f"Content-Length: {len(body or b'')}")
    head = "\r\n".join(lines)
    if head.count("\n") >= len(lines) or not _REQUEST_HEAD.fullmatch(head):
        raise ValueError("the request's path or one of its headers has a character that HTTP does not allow")
    return f"{head}\r\n\r\n".encode("latin-1")


class Connection:
    def __init__(self, sock: DeadlineSocket) -> None:
        self.sock = sock

    @property
    def is_reusable(self) -> bool:
        """False if the server has closed this idle connection, or has sent what nobody asked for."""
        poller = select.poll()
        poller.register(self.sock, select.POLLIN)
        return not poller.poll(0)

    def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """The certificate is verified against `host`."""
        secure = context.wrap_socket(self.sock, server_hostname=host.strip("[]").rstrip("."))
        self.sock = cast(DeadlineSocket, secure)

    def request(self, method: str, path: str, headers: Mapping[str, str], body: bytes | None) -> Response:
        head = request_head(method, path, headers, body)
        try:
            if body and len(body) > _BUFFER_BYTES:
                self.sock.sendall(head)
                self.sock.sendall(body)
            else:
                self.sock.sendall(head + (body or b""))
        except (BrokenPipeError, ConnectionResetError):
            pass  # A server may refuse a large body and close before reading it; its reply still counts.
        stream = cast(BufferedReader, self.sock.makefile("rb", _BUFFER_BYTES))
        try:
            return Response(stream, method)
        except BaseException:
            stream.close()
            raise

    def close(self) -> None:
        self.sock.close()
