"""The broken links of a durable run. They are worked out from its results once it has ended, and stored."""

from dataclasses import asdict
from typing import NamedTuple

import orjson

from crawlerd.db.database import Database
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres.results import Pager, ResultFilter
from crawlerd.site.report.link_check import BadLink, LinkStatus, known_ids, references_of
from crawlerd.site.report.link_report import LinkReport

SQL = Statements(__file__)


class BadLinks(NamedTuple):
    links: list[BadLink]
    """The broken ones come first."""
    total: int
    broken: int


def bad_links(database: Database, plan: Plan, after: int = 0, limit: int | None = None) -> BadLinks:
    about = {"id": plan.run_id}
    database.transact(lambda db: store_if_ended(db, plan))
    if not any(row.links_stored for row in database.rows(SQL["is_stored"], about)):
        found = _work_out(database, plan)
        return BadLinks(found[after:][:limit], len(found), sum(each.state == "broken" for each in found))
    rows = database.rows(SQL["page"], about | {"after": after, "limit": limit})
    return BadLinks(
        [BadLink(**orjson.loads(row.link)) for row in rows], *database.rows(SQL["counts"], about)[0]
    )


def store_if_ended(db: Queryable, plan: Plan) -> None:
    """Call it in a transaction. A job does so when the run ends, unless a reader comes first."""
    about = {"id": plan.run_id}
    if db.rows(SQL["lock_unstored"], about):
        found = _work_out(db, plan)
        broken = [each.state == "broken" for each in found]
        db.rows(SQL["forget"], about)
        db.rows(SQL["store"], about | {"broken": broken, "links": [as_json(asdict(each)) for each in found]})


def _work_out(db: Queryable, plan: Plan) -> list[BadLink]:
    found = LinkReport(plan.leaves_unchecked)
    for result, document in Pager(db, ResultFilter(plan.run_id), bodies=False):
        if result.outcome == "unreached":
            continue
        report = result.report
        ids = known_ids(document) if result.has_capture else report.ids
        status = LinkStatus(
            report.link, report.message, None if ids is None else frozenset(ids), report.in_words()
        )
        found.note_verdict((result.requested_url, result.url), status)
        found.note_page(result.url, references_of(document) if result.has_capture else report.references)
    return found.bad_links()
