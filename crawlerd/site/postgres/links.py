"""The broken links of a durable run, from its results and captures."""

from collections.abc import Callable

from crawlerd.db.sql import Queryable
from crawlerd.site.model.document import Document
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import results
from crawlerd.site.postgres.report import Report
from crawlerd.site.postgres.results import ResultFilter, UrlResult
from crawlerd.site.report.link_check import BadLink, LinkReport, LinkStatus, known_ids

_RESULTS_PER_READ = 200


def bad_links(
    db: Queryable, plan: Plan, describe: Callable[[Report], str] = lambda report: report.message
) -> list[BadLink]:
    """Returns the broken links first. `describe` words their causes, by default as the API does."""
    book, place = LinkReport(plan.excludes), 0
    while batch := results.page(db, ResultFilter(plan.run_id), place, _RESULTS_PER_READ):
        place = batch[-1].place
        for result, document in zip(batch, results.documents(db, batch, bodies=False), strict=True):
            if result.outcome != "unreached":
                book.note_verdict((result.requested_url, result.url), _verdict(result, document, describe))
            if result.kind == "page" and result.has_capture:
                book.note_page(result.url, document.targets or ())
    return book.bad_links()


def _verdict(result: UrlResult, document: Document, describe: Callable[[Report], str]) -> LinkStatus:
    ids = known_ids(document) if result.has_capture else result.report.ids
    return LinkStatus(result.report.link, describe(result.report), None if ids is None else frozenset(ids))
