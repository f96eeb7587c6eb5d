"""Signing in and out, and the two static files."""

import time
from pathlib import Path
from typing import Any

import falcon
from falcon import App, Request, Response

from .. import access
from ..access import CONSOLE, SESSION_COOKIE
from ..context import Context
from .pages import go_to, link, read_form

_SESSION_SECONDS = 12 * 3600
_STATIC = {"console.css": "text/css; charset=utf-8", "console.js": falcon.MEDIA_JS}


class _Entrance:
    def __init__(self, context: Context) -> None:
        self._settings = context.settings

    def on_post_sign_in(self, req: Request, resp: Response) -> None:
        form = read_form(req)
        wanted = form.get("wanted", "")
        is_ours = wanted.startswith(CONSOLE) and wanted.isascii() and wanted.isprintable()
        req.context.wanted = wanted if is_ours else CONSOLE
        if not access.is_api_key(form.get("key", "").strip(), self._settings):
            raise access.unauthorized()
        cookie = access.session_cookie(self._settings, int(time.time()) + _SESSION_SECONDS)
        _set_session(req, resp, cookie, _SESSION_SECONDS)
        go_to(link(req.context.wanted.removeprefix(CONSOLE)))

    def on_get_sign_in(self, req: Request, resp: Response) -> None:
        go_to(link(""))

    def on_post_sign_out(self, req: Request, resp: Response) -> None:
        _set_session(req, resp, "", -1)
        go_to(link(""))

    def on_get_static(self, req: Request, resp: Response, name: str) -> None:
        if name not in _STATIC:
            raise falcon.HTTPNotFound
        resp.content_type, resp.data = _STATIC[name], (Path(__file__).with_name("static") / name).read_bytes()


def _set_session(req: Request, resp: Response, cookie: str, seconds: int) -> None:
    # TLS ends at a proxy, so only the browser knows whether there is any.
    secure = (req.get_header("Origin") or "").startswith("https:")
    resp.set_cookie(SESSION_COOKIE, cookie, max_age=seconds, path=link(""), secure=secure, same_site="Strict")


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Entrance(context)
    app.add_route(f"{CONSOLE}/sign-in", resource, suffix="sign_in")
    app.add_route(f"{CONSOLE}/sign-out", resource, suffix="sign_out")
    app.add_route(f"{CONSOLE}/static/{{name}}", resource, suffix="static")
