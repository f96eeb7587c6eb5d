"""The Prometheus metrics that a node's processes count. No label holds text from a publisher or a site."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_FETCH_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_LAG_BUCKETS = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 21600)


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"crawler_{name}", description, labels, registry=registry)

        def seconds(
            name: str, description: str, *labels: str, buckets: tuple[float, ...] = _FETCH_BUCKETS
        ) -> Histogram:
            return Histogram(
                f"crawler_{name}_seconds", description, labels, registry=registry, buckets=buckets
            )

        def gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(f"crawler_{name}", description, labels, registry=registry)

        self.syncs = counter("syncs", "Catalog syncs.", "outcome", "code")
        self.polls = counter("polls", "Index polls.", "outcome", "code")
        self.pushes = counter("pushes", "Requests to Discovery.", "outcome")
        self.registry_requests = counter("registry_requests", "Requests to the registry.", "outcome")
        self.catalog_bytes = counter("catalog_bytes", "Catalog bytes fetched and pushed.", "direction")
        self.catalog_fetch = seconds("catalog_fetch_duration", "Time to fetch an index or a file.")
        self.push = seconds("push_duration", "Time of one request to Discovery.")
        self.sync_lag = seconds("sync_lag", "Time from seeing an edit to its push.", buckets=_LAG_BUCKETS)
        self.audits = counter("audits", "Deliveries audited.", "result")
        self.audit_requests = counter("audit_requests", "Requests to Discovery's search.", "outcome")
        self.pushes_paused = gauge("pushes_paused", "1 while this node considers Discovery down.")

        self.leader = gauge("leader", "1 while this node is the leader for the duty.", "duty")
        self.restarts = counter("restarts", "Child processes replaced.", "role", "reason")
        self.api_requests = counter("http_requests", "Requests to this API.", "route", "status")

        self.web_fetch = seconds("fetch_duration", "Time of one web request.", "outcome")
        self.web_documents = counter("fetched_documents", "Web URLs finished.", "status", "outcome")
        self.web_requests = counter("requests", "Web requests.", "outcome")
        self.web_pages = counter("pages", "Web documents stored.", "content_type")
        self.web_bytes = counter("response_bytes", "Web bytes stored.", "content_type")
        self.web_skipped = counter("skipped", "Web URLs skipped.", "reason")
        self.web_errors = counter("errors", "Web crawl errors.", "reason")

        # A series that first appears with the value 1 shows no increase, so the series that alerts use start at 0.
        for outcome in ("accepted", "refused", "failed"):
            self.pushes.labels(outcome)
        for outcome in ("ok", "failed"):
            self.registry_requests.labels(outcome)
            self.audit_requests.labels(outcome)
