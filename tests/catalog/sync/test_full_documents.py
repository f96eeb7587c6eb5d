"""The sandbox writes only what is essential. Here each document has every field that real ones have."""

from crawlerd.config.load import load
from crawlerd.config.settings import Settings
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import CONTEXT
from tests.support import goods

ID = "mill.example/flour"
NEXT_UPDATE = "2099-01-01T00:00:00.123456789Z"
ADAPTER = """\
appName: ds-adapter
log: {level: info, destinations: [{type: stdout}], contextKeys: [transaction_id]}
http: {port: "8090", timeout: {read: 30, write: 30, idle: 30}}
pluginManager: {root: ./plugins}
plugins:
  cache: {id: cache, config: {addr: "redis:6379"}}
  otelsetup: {id: otelsetup, config: {serviceName: adapter}}
  registry:
    id: dediregistry
    config: {url: "https://dedi.example/dedi", timeout: "10", retry_max: "3", retry_wait_min: 100ms,
             retry_wait_max: 2s, cacheTTL: 1m, allowedNetworkIDs: a/b, allowedParentNamespaces: a, registryName: old}
  crawler:
    id: catalogcrawler
    config: {dbDsn: "host=db dbname=crawl", discoveryPushUrl: "http://discovery/push", networks: "a/b",
             staticIndexUrls: "https://a.example/i", participantId: me, bppUri: "https://me.example",
             indexIntervalSeconds: "1", catalogIntervalSeconds: "2", fetchTimeoutSeconds: "3", maxFetchBytes: "4",
             maxDecompressedBytes: "5", maxPushBytes: "6", maxAttempts: "7", allowPrivateHosts: "true",
             parkSweepIntervalSeconds: "8", parkOlderThanSeconds: "9", maxParkCount: "10",
             dediRegistryUrl: "https://list.example/dedi"}
modules:
  - {name: receiver, path: /in/, handler: {type: std, plugins: {registry: {id: registry}}, steps: [validateSign]}}
  - {name: crawl, path: /crawl/, handler: {type: catalogCrawl, authDisabled: true}}
"""


def test_an_adapter_file_with_every_key_is_accepted(tmp_path):
    (tmp_path / "adapter.yaml").write_text(ADAPTER)
    expected = Settings(
        db_dsn="host=db dbname=crawl",
        discovery_push_url="http://discovery/push",
        networks=("a/b",),
        static_index_urls=("https://a.example/i",),
        participant_id="me",
        bpp_uri="https://me.example",
        index_interval_seconds=1,
        catalog_interval_seconds=2,
        fetch_timeout_seconds=3,
        max_fetch_bytes=4,
        max_decompressed_bytes=5,
        max_push_bytes=6,
        max_attempts=7,
        allow_private_hosts=True,
        park_sweep_interval_seconds=8,
        park_older_than_seconds=9,
        max_park_count=10,
        dedi_registry_url="https://list.example/dedi",
        registry_url="https://dedi.example/dedi",
        registry_timeout=10,
        registry_retry_max=3,
        registry_retry_wait_min=0.1,
        registry_retry_wait_max=2,
        registry_cache_ttl=60,
        registry_allowed_network_ids=("a/b",),
        http_addr=":8090",
        auth_disabled=True,
    )
    assert load(str(tmp_path / "adapter.yaml"), {}) == (expected, [])


def test_registry_records_and_an_index_with_every_field_are_accepted(world, mill):
    records, record = world.dedi.networks[NETWORK], world.dedi.keys["mill.example", "key-1"]
    record["details"] |= {
        "type": "BPP",
        "domain": "agri",
        "countries": ["IND"],
        "encr_public_key": mill.public_key,
    }
    record |= {
        "namespace": "mill.example",
        "registry_name": "nodes",
        "record_name": "mill-bpp",
        "meta": records["mill.example"]["meta"],
        "network_memberships": [NETWORK],
        "registry_state": "live",
        "is_revoked": False,
        "valid_till": None,
        "ttl": 600,
        "created_at": "2020-11-02T09:14:05.120Z",
        "updated_at": "2020-12-01T17:40:51.007Z",
        "proof": {"type": "DediRecordProof"},
        "digest": "0x00",
        "schema": {"type": "object"},
        "version": "0x01",
    }
    records["mill.example"] = record
    records["buyer.example"] = {
        "state": "live",
        "details": {"subscriber_id": "buyer.example", "type": "BAP"},
        "meta": None,
    }

    mill.compress = mill.with_latest = True
    put_file = mill.put_file
    mill.put_file = lambda catalog_id, name, document: {
        **put_file(catalog_id, name, document | {"next_update": NEXT_UPDATE}),
        "encoding": "gzip",
    }
    master = mill.publish(goods("mill.example/master"), catalogType="MASTER")
    masters = [{"catalogId": master["catalogId"], "version": 1, "indexUrl": mill.index_url}]
    for count in (2, 3):
        mill.publish(
            goods(ID, count),
            catalogType="REGULAR",
            networkIds=[NETWORK],
            schemaTypes=[CONTEXT],
            isActive=True,
            dependencies={"masters": masters},
            crawlHint="daily",
        )
        mill.write_index(mill.index() | {"next_update": NEXT_UPDATE})
        assert world.sync() == {}
        world.assert_holds(goods(ID, count))
