"""The catalog workload, and the floor: the least work that a sync of it takes."""

import json
import random
import re
import sys

from benchmarks.harness import check, timed
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import catalog, resource

WORDS = re.split(
    " ", "fresh organic stone-ground salt & pepper crème brûlée बासमती चावल café <fine> wholegrain"
)


def content(catalog_id, resources):
    """A catalog of about 550 bytes for each resource. The same id always gives the same content."""
    chance = random.Random(catalog_id)

    def item(number):
        made = resource(
            f"sku-{number}",
            " ".join(chance.choices(WORDS, k=4)),
            price={"value": chance.choice([25.0, 99.0, 12.5, 149.99]), "currency": "INR"},
            location={"type": "Point", "coordinates": [round(chance.uniform(8, 88), 6) for _ in "xy"]},
            stock=chance.randrange(500),
        )
        made["descriptor"]["longDesc"] = " ".join(chance.choices(WORDS, k=19))
        return made

    return catalog(catalog_id, [item(number) for number in range(resources)])


def populate(sandbox, publishers, catalogs, resources):
    """Publishes the catalogs, and returns the size of their files in bytes."""
    for number in range(publishers):
        publisher = sandbox.publisher(f"seller{number}.example")
        publisher.auto_index = False
        for each in range(catalogs):
            publisher.publish(content(f"{publisher.node_id}/c{each}", resources))
        publisher.write_index()
    sandbox.host.keeps_log = sandbox.discovery.keeps_log = False
    return sum(len(file.body) for file in sandbox.host.files.values())


def check_pushes(sandbox, count, resources):
    """Checks that every catalog arrived once, whole and unchanged. Empties Discovery's queue."""
    seen = set()
    while sandbox.discovery.accepted:
        pushed = json.loads(sandbox.discovery.accepted.pop())["message"]["catalogs"][0]
        check(pushed["id"] not in seen, f"{pushed['id']} was pushed twice")
        check(content(pushed["id"], resources).items() <= pushed.items(), f"{pushed['id']} differs")
        seen.add(pushed["id"])
    check(len(seen) == count, f"{len(seen)} catalogs arrived, not {count}")


def floor(sandbox):
    timing = timed(
        sys.executable, "-m", "benchmarks.floor", sandbox.dedi.url, NETWORK, sandbox.discovery.push_url
    )
    sandbox.discovery.accepted.clear()
    return timing
