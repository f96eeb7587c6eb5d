"""The routes that stream the documents of a run or a dataset."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from falcon import App, Request, Response

from crawlerd.db.sql import to_column
from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.site.config import config_from
from crawlerd.site.durable import runs, whole_run
from crawlerd.site.model.document import Document
from crawlerd.site.options.crawl_options import CrawlOptions, shape_of
from crawlerd.site.options.shape import Shape
from crawlerd.site.options.table import OUTPUT_OPTIONS, Chosen, apply
from crawlerd.site.output.file_types import FILE_TYPES, FileType, Format, converter_for
from crawlerd.site.postgres import datasets
from crawlerd.site.postgres.datasets import Dataset

from .context import Context
from .crawl_request import parse_value
from .documents import wanted_changes
from .replies import Refusal, bad_value, check_params, param
from .runs import find_run

log = logging.getLogger(__name__)

FORMATS = {each.suffix.removeprefix("."): each for each in FILE_TYPES}
BROKEN_OFF = b"crawlerd: the export broke off here\n"
"""Valid in no format, since over HTTP/1.0 a client cannot tell a dropped connection from the end."""
_PARAMETERS = ("format", *(option.name for option in OUTPUT_OPTIONS))

_Read = Callable[[Shape], Iterator[Document]]


class ExportRoute:
    """The API and the console each have a route to it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database
        self._config = config_from(context.settings)

    def on_get(self, req: Request, resp: Response, id: str) -> None:
        check_params(req, "change", *_PARAMETERS)
        run, changes = find_run(self._context, id), wanted_changes(req)
        self._send(
            req,
            resp,
            run.id,
            run.id,
            lambda shape: whole_run.documents(self._database, run.id, changes, shape.content),
        )
        resp.set_header("X-Run-State", run.state)

    def on_get_dataset(self, req: Request, resp: Response, name: str) -> None:
        check_params(req, *_PARAMETERS)
        dataset = self._dataset(name)
        self._send(
            req, resp, name, dataset.last_run, lambda shape: datasets.latest_documents(self._database, name)
        )
        resp.set_header("X-As-Of-Run", dataset.as_of_run or "")

    def on_get_changes(self, req: Request, resp: Response, name: str) -> None:
        check_params(req, "since", *_PARAMETERS)
        dataset, since = self._dataset(name), param(req, "since")
        if (moves := datasets.moves_since(self._database, name, since)) is None:
            raise bad_value("since: expected the id of a run that has moved this dataset")
        if not all(move.is_stored for move in moves):
            raise Refusal(410, "a run since that one is no longer stored; export the whole dataset")
        self._send(
            req, resp, name, dataset.last_run, lambda shape: whole_run.changes_of(self._database, moves)
        )
        resp.set_header("X-As-Of-Run", moves[-1].run_id if moves else since)

    def _dataset(self, name: str) -> Dataset:
        for dataset in datasets.listing(self._database, to_column(name)):
            return dataset
        raise Refusal(404, "no dataset with that name")

    def _send(self, req: Request, resp: Response, name: str, run_id: str | None, read: _Read) -> None:
        """The options of the run `run_id` are the defaults."""
        suffix = param(req, "format") or "jsonl"
        if suffix not in FORMATS:
            raise bad_value(f"format: expected one of {', '.join(FORMATS)}")
        shape = self._shape(req, FORMATS[suffix], run_id)
        form = FORMATS[suffix].format(shape, converter_for(shape))
        chunks = self._chunks(name, form, lambda: read(shape))
        try:
            next(chunks)
        except whole_run.BodiesGone as error:
            raise Refusal(410, str(error)) from None
        resp.content_type = form.media_type
        resp.downloadable_as = f"{name}.{suffix}"
        resp.set_header("Content-Security-Policy", "sandbox; default-src 'none'")
        resp.stream = chunks

    def _shape(self, req: Request, file_type: FileType, run_id: str | None) -> Shape:
        chosen = _chosen(req)
        if file_type.archive:
            if chosen:
                raise bad_value(f"{next(iter(chosen))}: works with JSON Lines, not with an archive")
            return Shape()
        plan = runs.plan_of(self._database, run_id, self._config) if run_id else None
        if run_id and plan is None:
            raise Refusal(404, "no run with that id")
        shape = shape_of(apply(chosen, plan.options if plan else CrawlOptions(), self._config)[0])
        try:
            shape.check()
        except ConfigError as error:
            raise bad_value(error.problems[0]) from None
        return shape

    def _chunks(self, name: str, form: Format, read: Callable[[], Iterator[Document]]) -> Iterator[bytes]:
        """The first chunk is empty. Taking it makes every check that can still change the status."""
        with self._context.waiting():
            documents = read()
            yield b""
            try:
                yield form.head()
                for document in documents:
                    yield form.record(document)
                yield form.tail()
            except Exception as error:
                is_expected = isinstance(error, CrawlerdError)
                log.warning("the export of %s broke off: %s", name, error, exc_info=not is_expected)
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
    route = ExportRoute(context)
    app.add_route("/v1/runs/{id}/export", route)
    app.add_route("/v1/datasets/{name}/export", route, suffix="dataset")
    app.add_route("/v1/datasets/{name}/changes", route, suffix="changes")
