# The short layout. Commented keys show their defaults; docs/configuration.md explains them all.
# Any key can also be set in the environment: maxAttempts is CRAWLERD_MAX_ATTEMPTS.
catalogCrawler:
  id: catalogcrawler
  config:
    # Without dbDsn or DATABASE_URL, crawlerd starts an embedded Postgres.
    # dbDsn: "postgres://crawlerd:password@db.internal:5432/crawlerd"

    discoveryPushUrl: "http://discovery.internal:8080/beckn/catalog/push"
    # discoveryReadUrl: "http://search.internal:8080/beckn/discover"   # turns on the audit
    networks: "agri.example/prod"         # the networks that this crawler serves
    # registryUrl: "https://fabric.nfh.global/registry/dedi"
    # staticIndexUrls: ""                 # indexes to poll whatever the registry says
    participantId: "crawler.ds.example"   # this crawler's bppId in pushes
    bppUri: "https://crawler.ds.example/beckn"

    # indexIntervalSeconds: 300           # how often networks are listed and indexes polled
    # catalogIntervalSeconds: 30          # the delay between retries grows to ten times this
    # fetchTimeoutSeconds: 30             # for one whole fetch or push
    # maxFetchBytes: 10485760             # the largest file, as served
    # maxDecompressedBytes: 20971520      # the largest file after decompression
    # maxPushBytes: 10485760              # the largest request to Discovery

    # maxAttempts: 0                      # transient failures before a catalog is parked; 0 is no limit
    # parkSweepIntervalSeconds: 900       # how often parked catalogs get another try
    # parkOlderThanSeconds: 0
    # maxParkCount: 0                     # times parked before a catalog is abandoned; 0 is about 12 hours
    # hideMissingAfterSeconds: 3600       # 0 never hides a catalog that has left its index

    # webBodyStore: ""                    # s3://bucket/prefix, gs://... or a folder for web bodies; empty is Postgres

    # privateHosts: ""                    # private names and ranges that publishers may use
    # allowPrivateHosts: false            # turns the address guard off; for tests only
    # authDisabled: false                 # true lets anyone read any publisher's status
