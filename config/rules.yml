# docs/operations.md says what to do for each alert.
# Every node reports the gauges of the whole cluster, so they are read with max and never with sum.
groups:
  - name: crawlerd
    rules:
      - alert: CrawlerdNodeDown
        expr: up{job="crawlerd"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "A node does not answer scrapes."}

      - alert: CrawlerdDatabaseDown
        expr: crawler_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A node cannot reach Postgres."}

      - alert: CrawlerdNoLeader
        expr: max by (duty) (crawler_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No node leads, so nothing is scheduled or pruned."}

      - alert: CrawlerdNodesDisagree
        expr: max(crawler_nodes_disagreeing) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Workers differ in discoveryPushUrl, networks or staticIndexUrls."}

      - alert: CrawlerdStalePolls
        expr: max(crawler_index_oldest_poll_age_seconds) > 3 * max(crawler_index_interval_seconds)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "An index has missed three polls."}

      - alert: CrawlerdIndexesFailing
        expr: max(crawler_indexes_failing) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Indexes have been failing for half an hour."}

      - alert: CrawlerdStaleIndexes
        expr: max(crawler_index_oldest_success_age_seconds) > 12 * max(crawler_index_interval_seconds)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "An index has had no successful poll for twelve intervals."}

      - alert: CrawlerdParkedCatalogs
        expr: max(crawler_catalogs_parked) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Catalogs have been parked for ten minutes."}

      - alert: CrawlerdRefusedEntries
        expr: max(crawler_entries_refused) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Indexes list entries that are refused."}

      - alert: CrawlerdOldQueue
        expr: max by (kind) (crawler_queue_oldest_age_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A job has been due for ten minutes."}

      - alert: CrawlerdSlowPushes
        expr: histogram_quantile(0.95, sum by (le) (rate(crawler_sync_lag_seconds_bucket[15m]))) > 300
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Edits take over five minutes to reach Discovery."}

      - alert: CrawlerdDiscoveryFailing
        expr: >-
          sum(rate(crawler_pushes_total{outcome="failed"}[10m]))
          > sum(rate(crawler_pushes_total{outcome="accepted"}[10m]))
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Most pushes to Discovery fail."}

      - alert: CrawlerdRegistryFailing
        expr: >-
          sum(rate(crawler_registry_requests_total{outcome="failed"}[10m]))
          > sum(rate(crawler_registry_requests_total{outcome="ok"}[10m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Most requests to the registry fail."}

      - alert: CrawlerdAbandonedCatalogs
        expr: max(crawler_catalogs_abandoned) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Catalogs are no longer retried."}

      - alert: CrawlerdTakedownsWaiting
        expr: max(crawler_takedowns_waiting) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Many catalogs are due to go off sale, and wait for `crawlerd approve`."}

      - alert: CrawlerdRestarts
        expr: sum by (instance) (increase(crawler_restarts_total{reason!="recycled"}[30m])) > 3
        for: 0m
        labels: {severity: warning}
        annotations: {summary: "The child processes of a node keep dying."}

      - alert: CrawlerdDiscoveryDiffers
        expr: sum(max by (result) (crawler_audit_results{result!~"equal|unseen|unaudited"})) > 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "Buyers see something other than what sellers signed."}

      - alert: CrawlerdAuditStalled
        expr: max(crawler_audit_search_failing) > 0 or max(crawler_audit_oldest_age_seconds) > 86400
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Discovery's search fails, or a catalog has had no audit for a day."}

      - alert: CrawlerdDatasetStale
        expr: max by (dataset) (crawler_dataset_success_age_seconds) > 2 * max by (dataset) (crawler_dataset_interval_seconds)
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "A scheduled dataset has had no whole run for two intervals."}
