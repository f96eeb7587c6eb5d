"""What a run has collected: each page to read or download, the broken links, and the export."""

import codecs
import mimetypes
from typing import Any, NamedTuple

from falcon import App, Request, Response

from crawlerd.db.paging import Slice, Window
from crawlerd.errors import ConfigError
from crawlerd.site.config import config_from
from crawlerd.site.content.converter import Converter
from crawlerd.site.content.main_content import ContentRule
from crawlerd.site.durable import runs
from crawlerd.site.durable.runs import Run
from crawlerd.site.formats.media import is_html
from crawlerd.site.model.document import Document
from crawlerd.site.output.file_names import file_path
from crawlerd.site.postgres import links, results
from crawlerd.site.postgres.links import BadLinks
from crawlerd.site.postgres.results import UrlResult
from crawlerd.site.report.link_check import BadLink
from crawlerd.text import printable

from ..access import CONSOLE
from ..context import Context
from ..documents import send_body
from ..export import ExportRoute
from ..replies import Refusal, param
from ..runs import find_run
from .lists import page_of
from .pages import render
from .run_views import url_row

MAX_SHOWN_CHARACTERS = 200_000


class PageText(NamedTuple):
    """A page's content, as text."""

    text: str = ""
    remark: str = ""
    """What is missing from the text, and why."""


class _Contents:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database
        self._config = config_from(context.settings)

    def on_get_page(self, req: Request, resp: Response, id: str, place: int) -> None:
        run = find_run(self._context, id)
        result = self._captured(run, place)
        document = results.document_of(self._database, result)
        view = param(req, "view")
        render(
            req,
            resp,
            "run_page",
            run=run,
            row=url_row(result, document),
            document=document,
            is_html=is_html(document.content_type),
            view=view,
            shown=self._content(document, view),
        )

    def on_get_download(self, req: Request, resp: Response, id: str, place: int) -> None:
        result = self._captured(find_run(self._context, id), place)
        document = results.document_of(self._database, result)
        send_body(resp, document)
        # A saved file has no header to name its charset, and a byte order mark overrides the page's own claim.
        if is_html(document.content_type) and not (document.body or b"").isascii():
            resp.data = codecs.BOM_UTF8 + (document.body or b"").removeprefix(codecs.BOM_UTF8)
        resp.downloadable_as = _download_name(document)

    def on_get_links(self, req: Request, resp: Response, id: str) -> None:
        run = find_run(self._context, id)
        plan = runs.plan_of(self._database, run.id, self._config)
        found = BadLinks([], 0, 0)

        def read(window: Window) -> Slice[BadLink]:
            nonlocal found
            # The whole run is read for this, which is too much to repeat while it is still growing.
            if plan and plan.options.check_links and run.state != "running":
                with self._context.waiting():
                    found = links.bad_links(self._database, plan, window.offset, window.limit)
            return Slice(found.links, found.total)

        page = page_of(req, read)
        render(req, resp, "run_links", run=run, plan=plan, page=page, broken=found.broken)

    def _captured(self, run: Run, place: int) -> UrlResult:
        result = results.at_place(self._database, run.id, place)
        if result is None or not result.has_capture:
            raise Refusal(404, "that run has no such page")
        return result

    def _content(self, document: Document, view: str) -> PageText:
        if document.raw is None:
            return PageText(
                remark="Its content is not stored any more. The setting webRetention says how long it is."
            )
        if not document.charset:
            return PageText(remark="It is not text. Download it to open it.")
        if view == "rendered" and document.rendered:
            return _shown(document.rendered)
        if view == "source" or not is_html(document.content_type):
            return _shown(document.text)
        with self._context.waiting():
            return _main_text(document)


def _download_name(document: Document) -> str:
    name = file_path(document.url)[-1].removesuffix(".md")
    if mimetypes.guess_type(name)[0] == document.content_type:
        return name
    return name + (mimetypes.guess_extension(document.content_type) or "")


def _main_text(document: Document) -> PageText:
    try:
        content = Converter(ContentRule("text")).read(document)
    except ConfigError:
        return _shown(document.text, "This is its source, since crawlerd's extra `content` is not installed.")
    if not content.is_whole or not content.text.strip():
        return _shown(document.text, "This is its source, since no main text could be taken from it.")
    return _shown(content.text)


def _shown(text: str, remark: str = "") -> PageText:
    if len(text) > MAX_SHOWN_CHARACTERS:
        remark += f" Only the first {MAX_SHOWN_CHARACTERS:,} characters are shown. The download has them all."
    lines = text[:MAX_SHOWN_CHARACTERS].replace("\t", "    ").splitlines()
    return PageText("\n".join(printable(line, len(line)) for line in lines), remark.strip())


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Contents(context)
    run = f"{CONSOLE}/runs/{{id}}"
    page = f"{run}/pages/{{place:int(min=1, max={2**62})}}"
    app.add_route(page, resource, suffix="page")
    app.add_route(f"{page}/download", resource, suffix="download")
    app.add_route(f"{run}/links", resource, suffix="links")
    app.add_route(f"{run}/export", ExportRoute(context))
