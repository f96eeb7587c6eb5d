"""Menus that are edited all day: the lag of an edit, its cost, and the share of the goods that buyers can see."""

import random
import statistics
import time

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, check, wait_for
from crawlerd.sandbox.network import NETWORK, Sandbox
from tests.support import Daemon

ITEMS = 180
"""A menu of this many items has 100 kB."""
SIZE = """
SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relnamespace = 'crawlerd'::regnamespace AND relkind = 'r'"""


class Menu:
    def __init__(self, sandbox, number):
        self.publisher = sandbox.publisher(f"kitchen{number}.example")
        self.content = catalogs.content(f"{self.publisher.node_id}/menu", ITEMS)
        self.publisher.publish(self.content)
        self.published = {}
        """When each entry version was published."""

    def edit(self, chance):
        """A quarter of the edits take an item off the menu, and the others change a stock."""
        resources, position = self.content["resources"], chance.randrange(len(self.content["resources"]))
        if chance.random() < 0.25:
            del resources[position], self.content["offers"][position]
        else:
            resources[position]["resourceAttributes"]["stock"] += 1
        self.published[self.publisher.publish(self.content)["entryVersion"]] = time.time()


def share_on_sale(sandbox, menus):
    with sandbox.discovery.lock:
        rows = sandbox.discovery.storage.rows
        seen = [
            each["id"] in rows.get(menu.content["id"], ())
            for menu in menus
            for each in menu.content["resources"]
        ]
    return statistics.fmean(seen)


def lags(postgres, menus):
    acknowledged = postgres.sql(
        "SELECT catalog_id, array_agg(ARRAY[entry_version, extract(epoch FROM at)]::float8[]) FROM crawlerd.journal"
        " WHERE shown IS NOT NULL GROUP BY 1"
    )
    for menu, (_, acks) in zip(
        sorted(menus, key=lambda each: each.content["id"]), sorted(acknowledged), strict=True
    ):
        for version, published in menu.published.items():
            yield min(at for acked, at in acks if acked >= version) - published


def main():
    given, chance = arguments(__doc__, menus=300, every=5.0, seconds=60.0), random.Random(1)
    with Sandbox() as sandbox, bench() as (postgres, folder):
        sandbox.discovery.refresh_seconds = 5
        sandbox.host.keeps_log = sandbox.discovery.keeps_log = sandbox.dedi.keeps_log = False
        menus = [Menu(sandbox, number) for number in range(given.menus)]
        config = sandbox.write_config(folder / "config.yaml", postgres.dsn)
        with Daemon("--config", config, CRAWLERD_WORKERS=0) as daemon:
            wait_for(lambda: len(sandbox.discovery.accepted) == len(menus))
            shares, [(size,)] = [share_on_sale(sandbox, menus)], postgres.sql(SIZE)
            began, edits = time.monotonic(), 0
            while time.monotonic() - began < given.seconds:
                time.sleep(max(0, began + edits * given.every / len(menus) - time.monotonic()))
                menu = menus[edits % len(menus)]
                menu.edit(chance)
                daemon.post("/crawl/trigger", {"subscriberId": menu.publisher.node_id})
                if (edits := edits + 1) % len(menus) == 0:
                    shares.append(share_on_sale(sandbox, menus))
            wait_for(lambda: postgres.sql("SELECT 1 FROM crawlerd.job") == [], step=0.2)
        wrong = [
            line
            for menu in menus
            for line in sandbox.differences(menu.content["id"], menu.content, [NETWORK])
        ]
        check(not wrong, f"Discovery differs: {wrong[:3]}")
        found, [(grown,)] = sorted(lags(postgres, menus)), postgres.sql(SIZE)
        pushed = sum(map(len, sandbox.discovery.accepted[len(menus) :]))
    print(f"{edits} edits of {len(menus)} menus, {edits / given.seconds:.0f} a second")
    print(f"  lag: median {statistics.median(found):.2f} s, worst {found[-1]:.2f} s")
    print(
        f"  for each edit: {pushed / edits / 1000:.1f} kB pushed, {(grown - size) / edits / 1000:.1f} kB of database"
    )
    print(f"  goods that buyers could see: {100 * statistics.fmean(shares):.2f} %; target at least 99")


if __name__ == "__main__":
    main()
