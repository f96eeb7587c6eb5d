"""Signing in and out, the redirect from `/`, and the static files."""

from pathlib import Path
from typing import Any, NoReturn

import falcon
from falcon import App, Request, Response

from crawlerd.db import operator_key

from .. import access
from ..access import CONSOLE, SESSION_COOKIE
from ..context import Caller, Context
from ..replies import param
from .pages import INTERRUPTED, go_to, link, read_form, render

_MEDIA_TYPES = {".css": "text/css; charset=utf-8", ".js": falcon.MEDIA_JS}
_STATIC = {path.name: path for path in Path(__file__).with_name("static").iterdir()}


class RootRedirect:
    """Middleware that redirects a browser from `/` to the console, before the API key is checked."""

    def __init__(self, context: Context) -> None:
        self._has_console = "web" in context.settings.roles

    def process_request(self, req: Request, resp: Response) -> None:
        if self._has_console and (req.method, req.path) == ("GET", "/") and "text/html" in req.accept:
            go_to(link(""))


class _SignIn:
    def __init__(self, context: Context) -> None:
        self._context = context

    def on_post_sign_in(self, req: Request, resp: Response) -> None:
        form = read_form(req)
        if "starts_run" in form:
            self._resend_run_form(req, resp, form.get("key", ""))
        wanted, interrupted = _console_page(form.get("wanted", "")), INTERRUPTED in form
        if (caller := access.with_key(form.get("key", ""), self._context)) is None:
            refusal = access.unauthorized()
            if "text/html" not in req.accept:
                raise refusal
            resp.status = refusal.status
            resp.set_headers(refusal.headers)
            render(
                req, resp, "sign_in", wanted=wanted, interrupted=interrupted, was_wrong=True, signed_in=False
            )
            return
        _open_session(req, resp, caller)
        if interrupted:
            separator = "&" if "?" in wanted else "?"
            wanted += f"{separator}{INTERRUPTED}=1"
        go_to(link(wanted.removeprefix(CONSOLE)))

    def on_get_sign_in(self, req: Request, resp: Response) -> None:
        """Takes the link that `crawlerd console` prints. An old link leads to the form."""
        operator = self._context.callers[0]
        if operator_key.is_valid(self._context.database, operator.key, "link", param(req, "token")):
            _open_session(req, resp, operator)
        go_to(link(""))

    def _resend_run_form(self, req: Request, resp: Response, key: str) -> NoReturn:
        """Has the browser post the form for a new run again. With a wrong key, that form is shown once more."""
        if caller := access.with_key(key, self._context):
            _open_session(req, resp, caller)
        raise falcon.HTTPTemporaryRedirect(link("/runs"))

    def on_post_sign_out(self, req: Request, resp: Response) -> None:
        if caller := access.signed_in(req, self._context):
            operator_key.end_session(self._context.database, caller.key, req.cookies[SESSION_COOKIE])
        _set_session(req, resp, "", -1)
        go_to(link(""))

    def on_get_static(self, req: Request, resp: Response, name: str) -> None:
        if name not in _STATIC:
            raise falcon.HTTPNotFound
        resp.content_type = _MEDIA_TYPES[_STATIC[name].suffix]
        resp.data = _STATIC[name].read_bytes()


def _console_page(wanted: str) -> str:
    """Returns `wanted` if it is a console page, so that sign-in cannot redirect to another site."""
    if wanted.startswith(CONSOLE) and wanted.isascii() and wanted.isprintable():
        return wanted
    return CONSOLE


def _open_session(req: Request, resp: Response, caller: Caller) -> None:
    _set_session(req, resp, operator_key.new_token(caller.key, "session"), operator_key.SECONDS["session"])


def _set_session(req: Request, resp: Response, cookie: str, seconds: int) -> None:
    # A proxy terminates TLS, so only the browser's Origin header shows whether HTTPS is in use.
    secure = (req.get_header("Origin") or "").startswith("https:")
    # Lax lets a link from another site keep the session. No GET changes stored data.
    resp.set_cookie(SESSION_COOKIE, cookie, max_age=seconds, path=link(""), secure=secure, same_site="Lax")


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _SignIn(context)
    app.add_route(f"{CONSOLE}/sign-in", resource, suffix="sign_in")
    app.add_route(f"{CONSOLE}/sign-out", resource, suffix="sign_out")
    app.add_route(f"{CONSOLE}/static/{{name}}", resource, suffix="static")
