"""Rendering pages and reading forms. Everything that a template prints is escaped, and made printable first."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn
from urllib.parse import parse_qsl, urlencode, urlsplit

import falcon
import jinja2
from falcon import Request, Response

from crawlerd import __version__
from crawlerd.text import format_time

from ..access import CONSOLE, SESSION_COOKIE
from ..proxy import public_path
from ..replies import Refusal, param, read_body
from . import filters

PAGE_SIZE = 50
INTERRUPTED = "interrupted"
"""The query parameter that makes a page say that the last action was dropped, because the session had ended."""
_MAX_SEARCH_LENGTH = 512
_MAX_FORM_BYTES = 1024 * 1024
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; form-action 'self';"
        " base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def link(path: str, /, **query: object) -> str:
    """The address of a console page, such as `link("/runs", after=id)`. Every link and redirect is made here."""
    address = public_path(CONSOLE + path)
    if given := urlencode({name: value for name, value in query.items() if value}):
        return f"{address}?{given}"
    return address


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=filters.as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= filters.FILTERS
_templates.globals |= {"link": link, "version": __version__}


def render(req: Request, resp: Response, template: str, **values: object) -> None:
    resp.set_headers(_HEADERS)
    resp.content_type = falcon.MEDIA_HTML
    common = {
        "path": public_path(req.path),
        "signed_in": SESSION_COOKIE in req.cookies,
        "interrupted": INTERRUPTED in req.params,
        "role": req.context.caller.role if "caller" in req.context else "",
    }
    resp.text = _templates.get_template(f"{template}.html").render(common | values)


def actor(req: Request) -> str:
    """Who acts, as the journal and a run record it."""
    name = req.context.caller.name
    return "the console" if name == "apiKey" else f"the key {name}, in the console"


def send_refusal(req: Request, resp: Response, refusal: Refusal) -> None:
    resp.status = refusal.status
    if refusal.status == 401:
        _ask_to_sign_in(req, resp)
        return
    render(
        req,
        resp,
        "refusal",
        status=refusal.status,
        message=str(refusal),
        is_action=req.method == "POST",
        back=link(_referring_page(req).removeprefix(CONSOLE)),
        now=format_time(datetime.now(UTC)),
    )


def _ask_to_sign_in(req: Request, resp: Response) -> None:
    if req.method == "POST":
        wanted, interrupted = _referring_page(req), True
    else:
        wanted, interrupted = req.relative_uri, False
    render(req, resp, "sign_in", wanted=wanted, interrupted=interrupted, was_wrong=False, signed_in=False)


def _referring_page(req: Request) -> str:
    """The path of the console page in Referer, without a proxy's prefix, or else that of the overview."""
    try:
        referer = urlsplit(req.referer or "")
    except ValueError:
        return CONSOLE
    if not referer.path.startswith(link("/")):
        return CONSOLE
    path = CONSOLE + referer.path.removeprefix(link(""))
    return f"{path}?{referer.query}" if referer.query else path


def search_text(req: Request) -> str:
    text = param(req, "q").strip()
    if len(text) > _MAX_SEARCH_LENGTH:
        raise Refusal(400, f"a search can have {_MAX_SEARCH_LENGTH} characters; give a part of the id")
    return text


def number_param(req: Request, name: str, default: int | None = None) -> int:
    typed = param(req, name)
    if not typed and default is not None:
        return default
    if not re.fullmatch("[1-9][0-9]{0,8}", typed):
        raise Refusal(400, f"{name} must be a whole number from 1 to 999,999,999")
    return int(typed)


def read_form(req: Request) -> dict[str, str]:
    try:
        return dict(parse_qsl(read_body(req, _MAX_FORM_BYTES).decode(), max_num_fields=20))
    except ValueError:
        raise Refusal(400, "the form is too large, broken or not UTF-8") from None


def go_to(location: str) -> NoReturn:
    raise falcon.HTTPSeeOther(location)
