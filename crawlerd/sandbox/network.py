"""A file host, a registry and a Discovery service, with a configuration that points at them."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Self

from crawlerd.sandbox.dedi import Dedi
from crawlerd.sandbox.discovery import Discovery
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.publisher import Json, Publisher

NETWORK = "retail.example/production"


class Sandbox:
    def __init__(self) -> None:
        self.host, self.dedi, self.discovery = Host(), Dedi(), Discovery()
        self.dedi.networks[NETWORK] = {}
        self.publishers: dict[str, Publisher] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for server in (self.host, self.dedi, self.discovery):
            server.close()

    def publisher(self, node_id: str, network: str | None = NETWORK) -> Publisher:
        """A new publisher with an empty index, listed in `network`."""
        publisher = self.publishers[node_id] = Publisher(node_id, self.host, self.dedi)
        publisher.write_index()
        if network:
            self.dedi.enlist(network, node_id, publisher.index_url)
        return publisher

    def differences(
        self, catalog_id: str, expected: Json | None, networks: Collection[str] = (NETWORK,)
    ) -> list[str]:
        """Lists how the catalog that buyers get differs from `expected`. See `Storage.differences`."""
        with self.discovery.lock:
            return self.discovery.storage.differences(catalog_id, expected, networks)

    def write_config(self, path: Path, dsn: str, **keys: object) -> Path:
        """Writes an ONIX adapter file, as JSON, which is valid YAML."""
        crawler = {
            "dbDsn": dsn,
            "discoveryPushUrl": self.discovery.push_url,
            "networks": NETWORK,
            "participantId": "crawler.example",
            "privateHosts": "127.0.0.0/8",
            **({} if self.discovery.refresh_seconds else {"discoveryRefreshSeconds": 0}),
            **keys,
        }
        registry = {"url": self.dedi.url, "retry_max": 1, "retry_wait_min": "10ms"}
        plugins = {
            "registry": {"id": "dediregistry", "config": registry},
            "crawler": {"id": "catalogcrawler", "config": crawler},
        }
        module = {
            "name": "crawl",
            "path": "/crawl/",
            "handler": {"type": "catalogCrawl", "authDisabled": True},
        }
        path.write_text(json.dumps({"plugins": plugins, "modules": [module]}, indent=2))
        return path
