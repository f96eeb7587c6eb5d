"""Rendering pages and reading forms. Everything that a template prints is escaped, and made printable first."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn, TypeVar
from urllib.parse import parse_qsl, urlencode

import falcon
import jinja2
from falcon import Request, Response
from markupsafe import Markup

from crawlerd import __version__
from crawlerd.db.sql import from_column
from crawlerd.text import format_time, printable, without_credentials

from ..access import CONSOLE, SESSION_COOKIE
from ..proxy import public_path
from ..replies import Refusal, read_body

T = TypeVar("T")

PAGE_SIZE = 50
_MAX_FORM_BYTES = 1024 * 1024
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; form-action 'self';"
        " base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _as_text(value: object) -> object:
    if isinstance(value, Markup):
        return value
    if isinstance(value, str):
        return printable(without_credentials(from_column(value)), 9000)
    return "" if value is None else value


def _span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


def _ago(moment: datetime | str | None) -> Markup:
    if not moment:
        return Markup("never")
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    seconds = (datetime.now(UTC) - moment).total_seconds()
    words = f"in {_span(-seconds)}" if seconds < -1 else f"{_span(abs(seconds))} ago"
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(format_time(moment), words)


def link(path: str, **query: object) -> str:
    """The address of a console page, such as `link("/runs", after=id)`. Every link and redirect is made here."""
    address = public_path(CONSOLE + path)
    if given := urlencode({name: value for name, value in query.items() if value}):
        return f"{address}?{given}"
    return address


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {"ago": _ago, "span": _span, "number": lambda count: f"{count:,}"}
_templates.globals |= {"link": link, "version": __version__}


def render(req: Request, resp: Response, template: str, **values: object) -> None:
    resp.set_headers(_HEADERS)
    resp.content_type = falcon.MEDIA_HTML
    about = {"path": public_path(req.path), "signed_in": SESSION_COOKIE in req.cookies}
    resp.text = _templates.get_template(f"{template}.html").render(about | values)


def send_refusal(req: Request, resp: Response, refusal: Refusal) -> None:
    resp.status = refusal.status
    if refusal.status == 401:
        wanted = req.relative_uri if req.method == "GET" else req.context.get("wanted", CONSOLE)
        render(req, resp, "sign_in", wanted=wanted, was_wrong="wanted" in req.context, signed_in=False)
    else:
        render(req, resp, "refusal", status=refusal.status, message=str(refusal))


def paged(rows: Sequence[T]) -> tuple[Sequence[T], T | None]:
    """From one row more than a page: the page, and its last row if another follows."""
    return rows[:PAGE_SIZE], rows[PAGE_SIZE - 1] if len(rows) > PAGE_SIZE else None


def read_form(req: Request) -> dict[str, str]:
    try:
        return dict(parse_qsl(read_body(req, _MAX_FORM_BYTES).decode(), max_num_fields=20))
    except ValueError:
        raise Refusal(400, "the form is too large, broken or not UTF-8") from None


def go_to(location: str) -> NoReturn:
    raise falcon.HTTPSeeOther(location)
