# The layout of the prototype that came before the ONIX plugin. docs/moving-from-onix.md explains its keys.
appName: ds-adapter
http:
  port: 8090
modules:
  - name: crawl
    path: /crawl
    handler:
      type: crawl
      plugins:
        registry:
          id: dediregistry
          config:
            timeout: "10"
            retry_wait_min: 100ms
        crawler:
          id: crawler
          config:
            CRAWLER_ENABLED: "true"
            CRAWLER_DB_DSN: "postgres://crawlerd:password@db.internal:5432/crawlerd"
            CRAWLER_PUSH_ENDPOINT: "http://discovery.internal:8080/beckn/catalog/push"
            CRAWLER_BPP_URI: "https://crawler.ds.example/beckn"
            CRAWLER_INDEX_URLS: "https://files.mill.example/index.json"
            CRAWLER_NETWORK_IDS: "agri.example/prod,agri.example/pilot"
            CRAWLER_REGISTRY_URL: "https://registry.example/dedi"
            CRAWLER_INDEX_INTERVAL: "10m"
            CRAWLER_CATALOG_INTERVAL: "1m30s"
            CRAWLER_FETCH_TIMEOUT: "2500ms"
            CRAWLER_MAX_ARTIFACT_BYTES: "5000000"
            CRAWLER_MAX_DECOMPRESSED_BYTES: "50000000"
            CRAWLER_MAX_PUSH_BYTES: "4000000"
            CRAWLER_MAX_ATTEMPTS: "5"
            CRAWLER_MERGE_ONLY: "true"
            CRAWLER_LOG_LEVEL: "debug"
