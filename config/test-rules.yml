# promtool test rules test-rules.yml
# In each case all is well for an hour, and then the fault begins.
rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="crawlerd",instance="a"}', values: 1x59 0x60}
    alert_rule_test:
      - {alertname: CrawlerdNodeDown, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdNodeDown
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning, job: crawlerd, instance: a}
            exp_annotations: {summary: "A node does not answer scrapes."}

  - interval: 1m
    input_series:
      - {series: 'crawler_database_up{instance="a"}', values: 1x59 0x60}
    alert_rule_test:
      - {alertname: CrawlerdDatabaseDown, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdDatabaseDown
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "A node cannot reach Postgres."}

  - interval: 1m
    input_series:
      - {series: 'crawler_leader{instance="a",duty="catalog"}', values: 1x59 0x60}
      - {series: 'crawler_leader{instance="b",duty="catalog"}', values: 0x120}
    alert_rule_test:
      - {alertname: CrawlerdNoLeader, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdNoLeader
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: critical, duty: catalog}
            exp_annotations: {summary: "No node leads, so nothing is scheduled or pruned."}

  - interval: 1m
    input_series:
      - {series: 'crawler_index_oldest_poll_age_seconds{instance="a"}', values: 600x59 600+60x60}
      - {series: 'crawler_index_oldest_poll_age_seconds{instance="b"}', values: 600x59 600+60x60}
      - {series: 'crawler_index_interval_seconds{instance="a"}', values: 300x120}
    alert_rule_test:
      - {alertname: CrawlerdStalePolls, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdStalePolls
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "An index has missed three polls."}

  - interval: 1m
    input_series:
      - {series: 'crawler_indexes_failing{instance="a"}', values: 0x30 1x10 0x17 1x60}
    alert_rule_test:
      - {alertname: CrawlerdIndexesFailing, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdIndexesFailing
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Indexes have been failing for half an hour."}

  - interval: 1m
    input_series:
      - {series: 'crawler_index_oldest_success_age_seconds{instance="a"}', values: 300x59 300+120x60}
      - {series: 'crawler_index_interval_seconds{instance="a"}', values: 300x120}
    alert_rule_test:
      - {alertname: CrawlerdStaleIndexes, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdStaleIndexes
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "An index has had no successful poll for twelve intervals."}

  - interval: 1m
    input_series:
      - {series: 'crawler_catalogs_parked{instance="a"}', values: 0x49 1x5 0x9 1x60}
    alert_rule_test:
      - {alertname: CrawlerdParkedCatalogs, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdParkedCatalogs
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Catalogs have been parked for ten minutes."}

  - interval: 1m
    input_series:
      - {series: 'crawler_entries_refused{instance="a"}', values: 0x30 1x10 0x17 1x60}
    alert_rule_test:
      - {alertname: CrawlerdRefusedEntries, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdRefusedEntries
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Indexes list entries that are refused."}

  - interval: 1m
    input_series:
      - {series: 'crawler_queue_oldest_age_seconds{instance="a",kind="sync"}', values: 400x59 400+60x60}
      - {series: 'crawler_queue_oldest_age_seconds{instance="b",kind="sync"}', values: 400x59 400+60x60}
    alert_rule_test:
      - {alertname: CrawlerdOldQueue, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdOldQueue
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning, kind: sync}
            exp_annotations: {summary: "A job has been due for ten minutes."}

  - interval: 1m
    input_series:
      - {series: 'crawler_sync_lag_seconds_bucket{le="300.0"}', values: 0+10x59 590x60}
      - {series: 'crawler_sync_lag_seconds_bucket{le="900.0"}', values: 0+10x120}
      - {series: 'crawler_sync_lag_seconds_bucket{le="+Inf"}', values: 0+10x120}
    alert_rule_test:
      - {alertname: CrawlerdSlowPushes, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdSlowPushes
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Edits take over five minutes to reach Discovery."}

  - interval: 1m
    input_series:
      - {series: 'crawler_pushes_total{outcome="accepted"}', values: 0+10x59 590x60}
      - {series: 'crawler_pushes_total{outcome="failed"}', values: 0+1x120}
    alert_rule_test:
      - {alertname: CrawlerdDiscoveryFailing, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdDiscoveryFailing
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Most pushes to Discovery fail."}

  - interval: 1m
    input_series:
      - {series: 'crawler_registry_requests_total{outcome="ok"}', values: 0+10x59 590x60}
      - {series: 'crawler_registry_requests_total{outcome="failed"}', values: 0+1x120}
    alert_rule_test:
      - {alertname: CrawlerdRegistryFailing, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdRegistryFailing
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Most requests to the registry fail."}

  - interval: 1m
    input_series:
      - {series: 'crawler_catalogs_abandoned{instance="a"}', values: 0x59 1x60}
    alert_rule_test:
      - {alertname: CrawlerdAbandonedCatalogs, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdAbandonedCatalogs
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Catalogs are no longer retried."}

  - interval: 1m
    input_series:
      - {series: 'crawler_restarts_total{instance="a",reason="recycled"}', values: 0+1x120}
      - {series: 'crawler_restarts_total{instance="a",reason="died"}', values: 0x59 0+1x60}
    alert_rule_test:
      - {alertname: CrawlerdRestarts, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdRestarts
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The child processes of a node keep dying."}

  # A rolling change of the configuration raises no alert, but a node that keeps the old configuration does.
  - interval: 1m
    input_series:
      - {series: 'crawler_nodes_disagreeing{instance="a"}', values: 0x49 1x5 0x9 1x60}
    alert_rule_test:
      - {alertname: CrawlerdNodesDisagree, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdNodesDisagree
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Workers differ in discoveryPushUrl, networks or staticIndexUrls."}

  # Catalogs that come back within minutes raise no alert.
  - interval: 1m
    input_series:
      - {series: 'crawler_takedowns_waiting{instance="a"}', values: 0x52 48x2 0x9 48x60}
    alert_rule_test:
      - {alertname: CrawlerdTakedownsWaiting, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdTakedownsWaiting
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Many catalogs are due to go off sale, and wait for `crawlerd approve`."}

  # A loss that is repaired within minutes raises no alert.
  - interval: 1m
    input_series:
      - {series: 'crawler_audit_results{instance="a",result="equal"}', values: 90x120}
      - {series: 'crawler_audit_results{instance="a",result="lost"}', values: 0x49 1x5 0x9 1x60}
    alert_rule_test:
      - {alertname: CrawlerdDiscoveryDiffers, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdDiscoveryDiffers
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Buyers see something other than what sellers signed."}

  - interval: 1m
    input_series:
      - {series: 'crawler_audit_search_failing{instance="a"}', values: 0x59 1x60}
      - {series: 'crawler_audit_oldest_age_seconds{instance="a"}', values: 4000x120}
    alert_rule_test:
      - {alertname: CrawlerdAuditStalled, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdAuditStalled
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Discovery's search fails, or a catalog has had no audit for a day."}

  - interval: 1m
    input_series:
      - {series: 'crawler_dataset_success_age_seconds{instance="a",dataset="docs"}', values: 0+60x120}
      - {series: 'crawler_dataset_interval_seconds{instance="a",dataset="docs"}', values: 1800x120}
    alert_rule_test:
      - {alertname: CrawlerdDatasetStale, eval_time: 55m, exp_alerts: []}
      - alertname: CrawlerdDatasetStale
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning, dataset: docs}
            exp_annotations: {summary: "A scheduled dataset has had no whole run for two intervals."}
