"""Says in a sentence or two what a run did with a URL, and why."""

import re

from crawlerd.db.sql import Queryable
from crawlerd.net.target import RequestTarget
from crawlerd.site.config import Config
from crawlerd.site.durable import robots, runs
from crawlerd.site.durable.runs import Run
from crawlerd.site.formats.robots import Robots, product_token
from crawlerd.site.formats.urls import InvalidUrl, normalize_url
from crawlerd.site.frontier import Item
from crawlerd.site.model.causes import Note
from crawlerd.site.model.document import Document
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import results
from crawlerd.site.postgres.results import ResultFilter, UrlResult

_PAGES_SEARCHED = 2000
"""Links have no index, so only so many of a run's pages are searched for one."""
_ENDINGS = {
    "max_pages": "reached its page limit",
    "max_bytes": "reached its size limit",
    "max_duration": "reached its time limit",
    "repeated_fetch_failures": "gave up after many failures in a row",
    "login_lost": "lost its login",
    "cancelled": "was cancelled",
}
_SCHEME = re.compile("[a-z][a-z0-9+.-]*://", re.IGNORECASE)


def explain(db: Queryable, run: Run, typed: str, config: Config) -> str:
    try:
        spellings = _spellings(typed.strip(), run)
    except InvalidUrl as error:
        return f"It cannot be fetched: {error}."
    for url in spellings:
        if answer := _if_queued(db, run, url):
            return answer
    plan = runs.plan_of(db, run.id, config)
    if plan is None:
        return "A program made this run with the library, so its URLs were not recorded."
    return _never_queued(db, run, plan, spellings[0])


def first_failure(db: Queryable, run: Run) -> str:
    """Names the first URL that gave the run no page, with the cause. It is empty if there is none."""
    for result in results.page(db, ResultFilter(run.id, ["failed", "skipped", "filtered"]), 0, 1):
        return f"{result.requested_url}: {result.report.in_words()}."
    return ""


def _spellings(typed: str, run: Run) -> list[str]:
    """A URL without a scheme may mean either. That of the run's first seed is the likelier."""
    if _SCHEME.match(typed):
        return [normalize_url(typed)]
    schemes = ("http", "https") if run.first_seed.startswith("http:") else ("https", "http")
    return [normalize_url(f"{scheme}://{typed}") for scheme in schemes]


def _if_queued(db: Queryable, run: Run, url: str) -> str | None:
    result = results.of_url(db, run.id, url)
    if result and result.kind == "page":
        return _outcome(result, url)
    if (was_tried := runs.was_tried(db, run.id, url)) is not None:
        return _still_queued(run, was_tried=was_tried)
    if result and result.kind == "requisite":
        return f"A page needs it as an image, a script or a style. {_outcome(result, url)}"
    return None


def _still_queued(run: Run, *, was_tried: bool) -> str:
    ending = _ENDINGS.get(run.stopped_by, "ended")
    if not was_tried:
        return f"It was queued, but the run {ending} before its turn." if run.stopped_by else "It is queued."
    then = f"the run {ending} before it was tried again" if run.stopped_by else "it will be tried again"
    latest = f" The run's last failure was {run.tally.last_failure}." if run.tally.last_failure else ""
    return f"It was asked for and failed, and {then}.{latest}"


def _outcome(result: UrlResult, url: str) -> str:
    if result.outcome == "unreached":
        return f"This run removed it from the dataset: {result.report.status_text}."
    outcome = "It was fetched."
    if not result.has_capture:
        outcome = f"It was not collected. {result.report.in_words()}."
    if result.requested_url == url:
        if result.url == url:
            return outcome
        return f"It redirects to {result.url}. {outcome}"
    if result.key == Item(url).key:
        return f"It counts as a duplicate of {result.requested_url}. {outcome}"
    return f"{result.requested_url} redirects to it. {outcome}"


def _never_queued(db: Queryable, run: Run, plan: Plan, url: str) -> str:
    if url in plan.options.sitemaps:
        return "It is one of the run's sitemaps, which are read but not kept."
    mentions = results.mentioning(db, run.id, url, _PAGES_SEARCHED)
    pages = list(results.documents(db, mentions, bodies=False))
    for page in pages:
        if url in page.redirect_chain:
            return f"It is a redirect on the way from {page.requested_url} to {page.url}, which was fetched."
    if rule := _rule_against(db, plan, url):
        return rule
    for page in pages:
        if reason := _link_not_followed(page, plan, url):
            return reason
    return _no_link(db, run)


def _rule_against(db: Queryable, plan: Plan, url: str) -> str | None:
    if not plan.options.follow_links or plan.hops == 0:
        return "It is not a seed, and this run follows no links."
    if refusal := plan.refusal(url, _anchor_for(db, plan, url)):
        return f"It was never queued: {refusal}."
    if plan.config.respect_robots and _robots_forbid(db, url, plan.config):
        return "It was never queued, and the site's robots.txt forbids it."
    return None


def _anchor_for(db: Queryable, plan: Plan, url: str) -> str:
    """Returns the target of a seed's redirect that brings the URL into the scope, if it needs one."""
    if plan.options.widen_on_redirect and not plan.is_in_scope(url, ""):
        for anchor in results.anchors(db, plan.run_id):
            if plan.is_in_scope(url, anchor):
                return anchor
    return ""


def _robots_forbid(db: Queryable, url: str, config: Config) -> bool:
    [cached] = robots.read(db, [RequestTarget.split(url).origin])
    if cached is None or cached.failure:
        return False
    return not Robots.parse(cached.body).allows(product_token(config.user_agent), url)


def _link_not_followed(page: Document, plan: Plan, url: str) -> str | None:
    if url not in {link.href for link in page.links or ()}:
        return None
    if page.nofollow:
        return f"{page.url} links to it, but asks that none of its links be followed (nofollow)."
    if page.depth >= plan.hops:
        return f"{page.url} links to it, but that page is at the run's limit of link hops ({plan.hops})."
    return f"{page.url} links to it, but it is outside the scope of the seed that led there."


def _no_link(db: Queryable, run: Run) -> str:
    if not run.pages:
        return (
            f"The run has collected no page, so it has no links to follow. {first_failure(db, run)}".strip()
        )
    if run.tally.places > _PAGES_SEARCHED:
        return f"It is in scope, but was never queued. None of the run's first {_PAGES_SEARCHED:,} URLs links to it."
    answer = "It is in scope, but no link to it was found on the collected pages. Links marked nofollow do not count."
    if run.open:
        answer += " A page that is still queued may have one."
    if run.tally.notes.keys() & {Note.LINKS_CAPPED, Note.MARKUP_CUT, Note.BODY_CUT}:
        answer += " Some pages were too large for all their links to be read."
    return answer
