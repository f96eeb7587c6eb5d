"""Says in a sentence what a run did with a URL."""

from crawlerd.db.sql import Queryable
from crawlerd.site.config import Config
from crawlerd.site.dataset import results
from crawlerd.site.dataset.results import UrlResult
from crawlerd.site.durable import runs
from crawlerd.site.durable.runs import Run
from crawlerd.site.frontier import Item
from crawlerd.site.option_kinds import with_scheme
from crawlerd.site.rules.urls import InvalidUrl, normalize_url


def explain(db: Queryable, run: Run, typed: str, config: Config) -> str:
    try:
        url = normalize_url(with_scheme(typed))
    except InvalidUrl as error:
        return f"It cannot be fetched: {error}."
    if result := results.of_url(db, run.id, url):
        return _outcome(result, url)
    if runs.waiting_url(db, run.id, url):
        return (
            f"It was queued, but the run ended first ({run.stopped_by})."
            if run.stopped_by
            else "It is queued."
        )
    if (plan := runs.plan_of(db, run.id, config)) is None:
        return "A program made this run with the library, so its URLs were not recorded."
    if not plan.options.follow_links:
        return "It is not a seed, and this run follows no links."
    may_have_joined = plan.options.widen_on_redirect and not plan.is_in_scope(url, "")
    anchors = results.anchors(db, run.id) if may_have_joined else []
    if refusal := plan.refusal(url, next((each for each in anchors if plan.is_in_scope(url, each)), "")):
        return f"It was never queued: {refusal}."
    return (
        "It is in scope, but no followed link has led to it. The pages that link to it may be unfetched or at the"
        " hop limit, or the links may be nofollow or past the link cap."
    )


def _outcome(result: UrlResult, url: str) -> str:
    if result.outcome == "unreached":
        return "It was in the dataset, and this run found nothing that leads to it."
    cause = f": {result.report['cause']}" if result.report.get("cause") else ""
    outcome = f"Its outcome is {result.outcome.replace('_', ' ')}{cause}."
    if result.requested_url == url:
        return outcome
    if result.key == Item(url).key:
        return f"{outcome} It counts as a duplicate of {result.requested_url}."
    if result.has_capture:
        return "It was fetched as the target of a redirect."
    return f"{result.requested_url} redirects to it. {outcome}"
