"""The web crawl's Prometheus metrics, under hermes' names."""

from functools import lru_cache

from prometheus_client import Counter

from crawlerd.metrics import Metrics
from crawlerd.site.fetch.request import CrawlMetrics, Outcome
from crawlerd.site.formats.media import DEFAULT_CONTENT_TYPES
from crawlerd.site.model.causes import Cause
from crawlerd.site.run.visit import Finding

_SKIP_REASONS = {
    Cause.DISALLOWED: "policy",
    Cause.ROBOTS_UNAVAILABLE: "policy",
    Cause.HOST_BUDGET: "host_budget",
    Cause.HOST_ABANDONED: "host_budget",
}


@lru_cache(maxsize=256)  # Finding a series takes longer than counting in it.
def _series(counter: Counter, *labels: str) -> Counter:
    return counter.labels(*labels)


class PrometheusCounts(CrawlMetrics):
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._seconds = metrics.web_fetch.labels("fetch")
        for reason in ("policy", "host_policy", "host_budget", "page_budget", "content_type"):
            metrics.web_skipped.labels(reason)
        for reason in ("fetch", "store", "seed_parse", "seed_policy"):
            metrics.web_errors.labels(reason)

    def request(self, outcome: str, seconds: float) -> None:
        _series(self._metrics.web_requests, outcome).inc()
        self._seconds.observe(seconds)

    def finished_item(self, finding: Finding) -> None:
        metrics, result, document = self._metrics, finding.result, finding.result.document
        if finding.item.kind == "sitemap":
            metrics.web_errors.labels("seed_parse").inc(result.outcome != Outcome.FETCHED)
        if not finding.item.purpose.is_page:
            return
        _series(
            metrics.web_documents, str(document.status if document.status < 600 else 0), result.outcome.value
        ).inc()
        if result.outcome == Outcome.FETCHED:
            kind = document.content_type if document.content_type in DEFAULT_CONTENT_TYPES else "other"
            _series(metrics.web_pages, kind).inc()
            _series(metrics.web_bytes, kind).inc(document.size)
        elif result.outcome == Outcome.FAILED:
            metrics.web_errors.labels("fetch").inc()
        elif result.outcome == Outcome.FILTERED:
            metrics.web_skipped.labels("content_type").inc()
        elif result.outcome == Outcome.SKIPPED:
            reason = _SKIP_REASONS.get(result.cause, "host_policy")
            metrics.web_skipped.labels(reason).inc()
            metrics.web_requests.labels("skipped").inc()
            metrics.web_errors.labels("seed_policy").inc(reason == "host_policy" and not document.depth)

    def left_for_lack_of_pages(self, count: int) -> None:
        self._metrics.web_skipped.labels("page_budget").inc(count)

    def store_failed(self) -> None:
        self._metrics.web_errors.labels("store").inc()
