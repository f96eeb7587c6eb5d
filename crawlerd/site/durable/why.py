"""Says in a sentence what a run did with a URL."""

from crawlerd.db.sql import Queryable
from crawlerd.site.config import Config
from crawlerd.site.crawler import with_scheme
from crawlerd.site.durable import runs
from crawlerd.site.durable.runs import Run
from crawlerd.site.rules.urls import InvalidUrl, normalize_url


def explain(db: Queryable, run: Run, typed: str, config: Config) -> str:
    try:
        url = normalize_url(with_scheme(typed))
    except InvalidUrl as error:
        return f"It cannot be fetched: {error}."
    if known := runs.url_in_run(db, run.id, url):
        twin = (
            "" if known["requested_url"] == url else f" It counts as a duplicate of {known['requested_url']}."
        )
        if known["kind"] == "seen":
            return "It was fetched as the target of a redirect."
        if known["done"]:
            cause = f": {known['cause']}" if known.get("cause") else ""
            return f"Its outcome is {known['outcome'].replace('_', ' ')}{cause}.{twin}"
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
    anchors = runs.anchors(db, run.id) if may_have_joined else []
    if refusal := plan.refusal(url, next((each for each in anchors if plan.is_in_scope(url, each)), "")):
        return f"It was never queued: {refusal}."
    return (
        "It is in scope, but no followed link has led to it. The pages that link to it may be unfetched or at the"
        " hop limit, or the links may be nofollow or past the link cap."
    )
