"""One edit: in a large catalog with a long history, and from trigger to push on an idle daemon."""

import time

from benchmarks import catalogs, floor
from benchmarks.harness import arguments, bench, check, report, spread, wait_for
from crawlerd.sandbox.network import NETWORK, Sandbox
from tests.support import Daemon

ID = "seller.example/large"


def edit(publisher, catalog_id, number):
    content = publisher.contents[catalog_id]
    resources = list(content["resources"])
    resources[number] = resources[number] | {"descriptor": {"name": f"Edited at {time.time()}"}}
    publisher.publish(content | {"resources": resources})
    publisher.write_index()


def large_catalog(postgres, folder, repeat):
    with Sandbox() as sandbox:
        config, publisher = (
            sandbox.write_config(folder / "large.yaml", postgres.dsn),
            sandbox.publisher("seller.example"),
        )
        size = publisher.publish(catalogs.content(ID, 14_200))["baseline"]["size"]
        for number in range(20):
            edit(publisher, ID, number)
        cold, warm = [], []
        for number in range(repeat):
            postgres.reset()
            cold.append(catalogs.sync(config).seconds)
            edit(publisher, ID, 100 + number)
            sandbox.host.log.clear()
            sandbox.discovery.forget_pushes()
            warm.append(catalogs.sync(config).seconds)
            requests, pushed = len(sandbox.host.log), sum(map(len, sandbox.discovery.accepted))
            check(not sandbox.discovery.storage.differences(ID, publisher.contents[ID]), "Discovery differs")
            check(
                requests == 2 and pushed < 10_000, f"{requests} files were fetched and {pushed} bytes pushed"
            )
    report(f"one edit in {size / 1e6:.1f} MB", warm, "its cold sync", cold, "below 1")
    print(f"  {requests} requests, {pushed} bytes pushed")


def trigger_to_push(postgres, folder, repeat, start_other_work=lambda daemon: None, env=None):
    postgres.reset()
    with Sandbox() as sandbox:
        catalogs.populate(sandbox, 1, 20, 50)
        [publisher], discovery = sandbox.publishers.values(), sandbox.discovery
        ours, floors = [], []
        for _ in range(repeat):
            started = time.perf_counter()
            floor.main(sandbox.dedi.url, NETWORK, discovery.push_url)
            floors.append(time.perf_counter() - started)
        discovery.accepted.clear()
        with Daemon(
            "--config",
            sandbox.write_config(folder / "idle.yaml", postgres.dsn),
            CRAWLERD_WORKERS=0,
            **env or {},
        ) as daemon:
            wait_for(lambda: len(discovery.accepted) == 20)
            start_other_work(daemon)
            for number in range(repeat):
                time.sleep(1.2)  # idle again, and past the spacing of triggers
                edit(publisher, name := f"{publisher.node_id}/c{number % 20}", 0)
                discovery.forget_pushes()
                started = time.perf_counter()
                daemon.post("/crawl/trigger", {"networkId": NETWORK})
                wait_for(lambda: discovery.accepted, step=0.001)
                ours.append(time.perf_counter() - started)
                check(not discovery.storage.differences(name, publisher.contents[name]), "Discovery differs")
    print(f"trigger to push: {spread(ours, ' s', 3)}; that publisher's floor: {spread(floors, ' s', 3)}")
    shares = [taken / (10 * least + 0.1) for taken, least in zip(ours, floors, strict=True)]
    print(f"  ratio to 10 floors plus 100 ms {spread(shares)}; target below 1")


def main():
    given = arguments(__doc__)
    with bench() as (postgres, folder):
        large_catalog(postgres, folder, given.repeat)
        trigger_to_push(postgres, folder, 5 * given.repeat)


if __name__ == "__main__":
    main()
