"""The route that streams a run's documents."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from falcon import App, Request, Response

from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.site.config import config_from
from crawlerd.site.content.main_content import ContentRule
from crawlerd.site.durable import runs, whole_run
from crawlerd.site.options.plan import shape_of
from crawlerd.site.options.shape import Shape
from crawlerd.site.options.table import OUTPUT_OPTIONS, Chosen, apply
from crawlerd.site.output.file_types import FILE_TYPES, FileType, Format, converter_for

from .context import Context
from .crawl_request import parse_value
from .documents import wanted_changes
from .replies import Refusal, bad_value, param
from .runs import find_run

log = logging.getLogger(__name__)

FORMATS = {each.suffix.removeprefix("."): each for each in FILE_TYPES}
BROKEN_OFF = b"crawlerd: the export broke off here\n"
"""Valid in no format, since over HTTP/1.0 a client cannot tell a dropped connection from the end."""


class ExportRoute:
    """The API and the console each have a route to it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database
        self._config = config_from(context.settings)

    def on_get(self, req: Request, resp: Response, id: str) -> None:
        run = find_run(self._context, id)
        name = param(req, "format") or "jsonl"
        if name not in FORMATS:
            raise bad_value(f"format: expected one of {', '.join(FORMATS)}")
        shape = self._shape(req, FORMATS[name], run.id)
        form = FORMATS[name].format(shape, converter_for(shape))
        chunks = self._chunks(run.id, form, wanted_changes(req), shape.content)
        try:
            next(chunks)
        except whole_run.BodiesGone as error:
            raise Refusal(410, str(error)) from None
        resp.content_type = form.media_type
        resp.downloadable_as = f"{run.id}.{name}"
        resp.set_header("Content-Security-Policy", "sandbox; default-src 'none'")
        resp.set_header("X-Run-State", run.state)
        resp.stream = chunks

    def _shape(self, req: Request, file_type: FileType, run_id: str) -> Shape:
        chosen = _chosen(req)
        if file_type.archive:
            if chosen:
                raise bad_value(f"{next(iter(chosen))}: works with JSON Lines, not with an archive")
            return Shape()
        plan = runs.plan_of(self._database, run_id, self._config)
        if plan is None:
            raise Refusal(404, "no run with that id")
        shape = shape_of(apply(chosen, plan.options, plan.config)[0])
        try:
            shape.check()
        except ConfigError as error:
            raise bad_value(error.problems[0]) from None
        return shape

    def _chunks(
        self, run_id: str, form: Format, changes: Sequence[str], content: ContentRule | None
    ) -> Iterator[bytes]:
        """The first chunk is empty. Taking it makes every check that can still change the status."""
        with self._context.waiting():
            documents = whole_run.documents(self._database, run_id, changes, content)
            yield b""
            try:
                yield form.head()
                for document in documents:
                    yield form.record(document)
                yield form.tail()
            except Exception as error:
                is_expected = isinstance(error, CrawlerdError)
                log.warning("the export of run %s broke off: %s", run_id, error, exc_info=not is_expected)
                yield BROKEN_OFF
                # The server then drops the connection without the last chunk.
                raise ConnectionAbortedError from None


def _chosen(req: Request) -> Chosen:
    """A list is given by repeating its parameter, since a selector may hold spaces and commas."""
    chosen = {}
    for option in OUTPUT_OPTIONS:
        value: str | list[str] | None
        if option.kind.json_type is list:
            value = [each for each in req.get_param_as_list(option.name) or () if each]
        else:
            value = param(req, option.name)
        if value:
            chosen[option.name] = parse_value(option.name, option.kind, value)
    return chosen


def add_routes(app: App[Any, Any], context: Context) -> None:
    app.add_route("/v1/runs/{id}/export", ExportRoute(context))
