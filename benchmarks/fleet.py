"""Several real nodes on one Postgres, each behind a relay of its own, with publishers and sites to work on."""

import os
import tempfile
import threading
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
import urllib3

from benchmarks.harness import CRAWLERD, Postgres
from crawlerd.db.embedded import throwaway_cluster
from crawlerd.sandbox.discovery import Discovery
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.network import NETWORK, Sandbox
from tests.relay import Relay
from tests.support import Daemon, crawlerd, goods

SITES = [f"127.0.0.{number}" for number in (1, 2, 3)]


class Fleet(ExitStack):
    def __init__(self, size, command=CRAWLERD, postgres_options=(), **keys):
        super().__init__()
        self.size, self._command, self._keys, self._options = size, command, keys, postgres_options
        self.nodes, self.ended = [], []
        self._starting = None
        self.signed = defaultdict(set)
        """The editions of each catalog that its publisher has signed."""
        self.publishing = threading.RLock()

    def __enter__(self):
        self.cluster, dsn = self.enter_context(throwaway_cluster(self._options))
        self.postgres = Postgres(dsn)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.sandbox, self.web = self.enter_context(Sandbox()), self.enter_context(Host(SITES))
        self.discovery, self.other_discovery = self.sandbox.discovery, self.enter_context(Discovery())
        self.searches = {each: each.serve_search(dsn) for each in (self.discovery, self.other_discovery)}
        self.relays = [self.enter_context(Relay(dsn)) for _ in range(self.size)]
        self.callback(lambda: [node.kill() for node in self.nodes])
        self.nodes += [self.start(number) for number in range(self.size)]
        return self

    def config(self, number):
        keys = {"webPrivateHosts": "127.0.0.0/8", "discoveryPushUrl": self.discovery.push_url, **self._keys}
        if "auditAfterSeconds" in keys:
            keys["discoveryReadUrl"] = self.searches[self.discovery].read_url
        return self.sandbox.write_config(self.folder / f"{number}.yaml", self.relays[number].dsn, **keys)

    def start(self, number):
        return Daemon("--config", self.config(number), command=self._command, TMPDIR=self.folder)

    def replace(self, number):
        self.ended.append(self.nodes[number])
        self._starting = self.relays[number]
        self.nodes[number] = self.start(number)
        self._starting = None

    def relays_in_use(self):
        """Leaves out the relay of a starting node, because a node exits if it loses its connection while it starts."""
        return [relay for relay in self.relays if relay is not self._starting]

    def swap_target(self):
        """Puts the other Discovery's push URL in force, and restarts the nodes with it one at a time."""
        self.discovery, self.other_discovery = self.other_discovery, self.discovery
        self._starting = self.relays[0]
        crawlerd("apply", "--config", self.config(0))
        for number in range(self.size):
            assert self.nodes[number].stop() == 0
            self.replace(number)

    def publisher(self, node_id):
        with self.publishing:
            return self.sandbox.publishers.get(node_id) or self.sandbox.publisher(node_id)

    def publish(self, catalog_id, resources, content=None, **options):
        """Publishes the next edition of a catalog. Every resource carries the edition's number."""
        with self.publishing:
            self.signed[catalog_id].add(edition := len(self.signed[catalog_id]) + 1)
            publisher = self.publisher(catalog_id.partition("/")[0])
            return publisher.publish(content or goods(catalog_id, resources, edition=edition), **options)

    def holds(self, catalog_id):
        content = self.publisher(catalog_id.partition("/")[0]).contents.get(catalog_id)
        discovery = self.discovery
        with discovery.lock:
            return not discovery.storage.differences(catalog_id, content, [NETWORK])

    def call(self, method, path, body=None):
        """Returns the JSON of the first node that answers with success, or None."""
        for node in self.nodes:
            with suppress(urllib3.exceptions.HTTPError):
                if (reply := node.request(method, path, json=body, timeout=1)).status < 300:
                    return reply.json()
        return None

    def trigger(self):
        return self.call("POST", "/crawl/trigger", {"networkId": NETWORK})

    def sql(self, statement, *parameters):
        """Runs a statement, and returns no rows while Postgres is down."""
        try:
            return self.postgres.sql(statement, parameters or None)
        except psycopg.OperationalError:
            return []

    def holder(self, kind, key):
        """The node that has a job's lease, and the process id of the fetcher."""
        for (holder,) in self.sql("SELECT holder FROM crawlerd.job WHERE (kind, key) = (%s, %s)", kind, key):
            node_id, _, slot = (holder or "").partition("/")
            for node in self.nodes:
                if node.node_id == node_id:
                    return node, node.child(slot)
        return None, None

    def leader(self):
        rows = self.sql(
            "SELECT id FROM crawlerd.node WHERE 'catalog' = ANY (leads) ORDER BY seen_at DESC LIMIT 1"
        )
        return next((node for node in self.nodes if (node.node_id,) in rows), None)


def send_signal(node, pid, signal_number):
    """Signals a process only while it belongs to the node. Returns whether it did."""
    if node and pid in node.family():
        with suppress(ProcessLookupError):
            os.kill(pid, signal_number)
            return True
    return False
