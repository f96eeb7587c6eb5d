# The layout that the ONIX adapter reads. crawlerd ignores the parts that are not the crawler's.
appName: ds-adapter
log:
  level: info
http:
  port: 8090                              # on all interfaces; HTTP_ADDR overrides it
plugins:
  registry:
    id: dediregistry                      # or `registry` for a classic registry, which cannot list networks
    config:
      # url: https://fabric.nfh.global/registry/dedi
      timeout: "10"                       # seconds for each attempt
      retry_max: "3"
      # retry_wait_min: 1s
      # retry_wait_max: 30s
      # cacheTTL: 5m
      # allowedNetworkIDs: ""             # accept only the keys of these networks' members
  crawler:
    id: catalogcrawler
    config:                               # takes every key of crawlerd.yaml
      dbDsn: "postgres://crawlerd:password@db.internal:5432/crawlerd"
      discoveryPushUrl: "http://discovery.internal:8080/beckn/catalog/push"
      networks: "agri.example/prod,agri.example/pilot"
      participantId: "crawler.ds.example"
      bppUri: "https://crawler.ds.example/beckn"
modules:
  - name: crawl
    path: /crawl/                         # the prefix of trigger, status, feedback and runs
    handler:
      type: catalogCrawl
      authDisabled: false                 # publishers sign their calls to status and feedback
