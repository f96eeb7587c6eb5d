global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  # List every node, workers too: each reports its own counters. The rules expect this job name.
  - job_name: crawlerd
    static_configs:
      - targets: ["crawler-1.internal:8080", "crawler-2.internal:8080"]
