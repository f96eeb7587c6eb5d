"""The pages that compare two revisions and download a revision's proof. Both load whole catalogs."""

import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from falcon import App, Request, Response

from crawlerd.blobs import Blobs, MissingBlob
from crawlerd.catalog.admin import browse
from crawlerd.catalog.archive import difference, reads, revisions
from crawlerd.catalog.archive.export import CatalogExport, Incomplete, file_name
from crawlerd.catalog.formats.revision import Revision
from crawlerd.config.settings import MIB
from crawlerd.errors import OverLimit

from ..access import CONSOLE
from ..context import Context
from ..replies import Refusal
from .catalog import find_catalog
from .lists import page_of, slice_of
from .pages import number_param, render

MAX_REVISION_BYTES = 16 * MIB
_LOCK_WAIT_SECONDS = 10


class _Revisions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database
        self._lock = threading.Lock()

    def on_get_difference(self, req: Request, resp: Response, id: str) -> None:
        catalog = find_catalog(self._database, id)
        old = self._revision(catalog, number_param(req, "from"))
        new = self._revision(catalog, number_param(req, "to"))
        with self._one_at_a_time():
            changes = self._compare(old, new)
            render(
                req,
                resp,
                "difference",
                catalog=catalog,
                old=old,
                new=new,
                counts=Counter((change.subject, change.verb) for change in changes if change.id),
                page=page_of(req, partial(slice_of, changes)),
                max_fields=difference.MAX_FIELDS,
            )

    def on_get_proof(self, req: Request, resp: Response, id: str) -> None:
        catalog = find_catalog(self._database, id)
        number = self._revision(catalog, number_param(req, "revision")).number
        [stored] = reads.catalogs(self._database, catalog.selection)
        try:
            with self._one_at_a_time():
                resp.data = self._zipped_proof(stored, number)
        except Incomplete as problem:
            raise Refusal(409, str(problem)) from None
        except OSError as error:
            raise Refusal(503, f"this node cannot write a temporary file: {error.strerror}") from None
        resp.content_type = "application/zip"
        resp.downloadable_as = f"{file_name(stored.catalog_id)}-revision-{number}.zip"
        resp.cache_control = ["no-store"]

    def _revision(self, catalog: browse.CatalogDetails, number: int) -> Revision:
        revision = revisions.load(self._database, catalog.id, number)
        if revision is None:
            raise Refusal(404, f"revision {number} is not in the archive")
        if max(revision.size, revision.chain.bytes) > MAX_REVISION_BYTES:
            raise Refusal(
                422,
                f"revision {number} or its signed files are over the console's limit of"
                f" {MAX_REVISION_BYTES // MIB} MiB; `crawlerd export --proof` has no limit",
            )
        return revision

    @contextmanager
    def _one_at_a_time(self) -> Iterator[None]:
        """Lets only one request at a time hold catalogs in memory. Others wait up to 10 s."""
        with self._context.waiting():
            if not self._lock.acquire(timeout=_LOCK_WAIT_SECONDS):
                raise OverLimit("this node is busy with other revisions; try again shortly")
        try:
            yield
        finally:
            self._lock.release()

    def _compare(self, old: Revision, new: Revision) -> list[difference.ItemDifference]:
        blobs = Blobs(self._database)
        try:
            before = revisions.content(self._database, blobs, old)
            after = revisions.content(self._database, blobs, new)
        except MissingBlob:
            raise Refusal(404, "one of the revisions was pruned just now") from None
        of_entries = difference.of_entries(orjson.loads(old.entry_text), orjson.loads(new.entry_text))
        return of_entries + difference.of_catalogs(before, after)

    def _zipped_proof(self, catalog: reads.ArchivedCatalog, number: int) -> bytes:
        # The catalog's current state does not describe an older revision.
        extra_fields = {} if number == catalog.revision else {"state": None}
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "proof")
            export = CatalogExport(self._database, folder, with_proofs=True)
            export.add(catalog, number, extra_fields)
            export.finish()
            return Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes()


def add_routes(app: App[Any, Any], context: Context) -> None:
    resource = _Revisions(context)
    app.add_route(f"{CONSOLE}/catalogs/{{id}}/difference", resource, suffix="difference")
    app.add_route(f"{CONSOLE}/catalogs/{{id}}/proof", resource, suffix="proof")
