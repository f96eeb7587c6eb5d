"""A static file host with ETags."""

import hashlib
from collections.abc import Iterable
from ssl import SSLContext

from crawlerd.sandbox.server import Answer, Handler, Reply, Request, Server


class Host(Server):
    def __init__(
        self, addresses: Iterable[str] = ("127.0.0.1",), port: int = 0, tls: SSLContext | None = None
    ) -> None:
        self.files: dict[str, Reply] = {}
        self.routes: dict[str, Handler] = {}
        """Handlers by path. A handler takes precedence over a file at the same path."""
        super().__init__(addresses, port, tls)

    def put(
        self, path: str, body: bytes | str, content_type: str = "application/json", **headers: str
    ) -> str:
        body = body.encode() if isinstance(body, str) else body
        etag = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self.files[path] = Reply(200, body, {"Content-Type": content_type, "ETag": etag, **named})
        return self.url + path

    def handle(self, request: Request) -> Answer:
        if route := self.routes.get(request.path):
            return route(request)
        return self.serve_file(request)

    def serve_file(self, request: Request) -> Reply:
        file = self.files.get(request.target) or self.files.get(request.path)
        if file is None:
            return Reply(404, b"not found")
        if request.headers.get("if-none-match", "absent") == file.headers.get("ETag"):
            return Reply(304)
        return file

    def requested(self) -> list[str]:
        return [request.target for request in self.log]
