"""The broken links of a durable run, from its results and captures."""

from collections.abc import Callable

from crawlerd.db.sql import Queryable
from crawlerd.site.model.document import Document
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres.report import Report
from crawlerd.site.postgres.results import Pager, ResultFilter, UrlResult
from crawlerd.site.report.link_check import BadLink, LinkReport, LinkStatus, known_ids


def bad_links(
    db: Queryable, plan: Plan, describe: Callable[[Report], str] = lambda report: report.message
) -> list[BadLink]:
    """Returns the broken links first. `describe` gives the text of a cause, by default the API's message."""
    report = LinkReport(plan.excludes)
    for result, document in Pager(db, ResultFilter(plan.run_id), bodies=False):
        if result.outcome != "unreached":
            report.note_verdict((result.requested_url, result.url), _verdict(result, document, describe))
        if result.kind == "page" and result.has_capture:
            report.note_page(result.url, document.targets or ())
    return report.bad_links()


def _verdict(result: UrlResult, document: Document, describe: Callable[[Report], str]) -> LinkStatus:
    ids = known_ids(document) if result.has_capture else result.report.ids
    return LinkStatus(result.report.link, describe(result.report), None if ids is None else frozenset(ids))
