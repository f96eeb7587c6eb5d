"""One edit: in a large catalog with a long history, and from trigger to push on an idle daemon."""

import time
from contextlib import ExitStack, contextmanager

from benchmarks import catalogs, floor
from benchmarks.harness import arguments, bench, check, report, spread, wait_for
from benchmarks.versions import compared_with
from crawlerd.sandbox.network import NETWORK, Sandbox
from tests.support import Daemon

ID = "seller.example/large"


def edit(publisher, catalog_id, number):
    content = publisher.contents[catalog_id]
    resources = list(content["resources"])
    resources[number] = resources[number] | {"descriptor": {"name": f"Edited at {time.time()}"}}
    publisher.publish(content | {"resources": resources})
    publisher.write_index()


def large_catalog(versions, repeat):
    with bench() as (postgres, folder), Sandbox() as sandbox:
        config = sandbox.write_config(folder / "large.yaml", postgres.dsn)
        publisher = sandbox.publisher("seller.example")
        size = publisher.publish(catalogs.content(ID, 14_200))["baseline"]["size"]
        for number in range(20):
            edit(publisher, ID, number)
        traffic = {}
        for number, order in enumerate(versions.rounds(repeat)):
            for version in order:
                postgres.reset()
                version.run("cold sync", "sync", "--config", config)
                edit(publisher, ID, 100 + number)
                sandbox.host.log.clear()
                sandbox.discovery.forget_pushes()
                version.run("one edit", "sync", "--config", config)
                requests, pushed = len(sandbox.host.log), sum(map(len, sandbox.discovery.accepted))
                traffic[version] = f"{requests} requests, {pushed} bytes pushed"
                check(not sandbox.differences(ID, publisher.contents[ID]), "Discovery differs")
                check(requests == 2 and pushed < 10_000, traffic[version])
    seconds = versions.today.seconds
    report(
        f"one edit in {size / 1e6:.1f} MB",
        seconds["one edit"],
        "its cold sync",
        seconds["cold sync"],
        "below 1",
    )
    print(f"  {traffic[versions.today]}")


@contextmanager
def idle_daemon(version, env):
    """Starts a daemon with a database and a publisher of its own, and yields the sandbox and the daemon."""
    with bench() as (postgres, folder), Sandbox() as sandbox:
        catalogs.populate(sandbox, 1, 20, 50)
        config = sandbox.write_config(folder / "idle.yaml", postgres.dsn)
        with Daemon("--config", config, command=version.command, CRAWLERD_WORKERS=0, **env) as daemon:
            wait_for(lambda: len(sandbox.discovery.accepted) == 20)
            yield sandbox, daemon


def time_floor(sandbox):
    started = time.perf_counter()
    floor.main(sandbox.dedi.url, NETWORK, sandbox.discovery.push_url)
    seconds = time.perf_counter() - started
    sandbox.discovery.accepted.clear()
    return seconds


def time_trigger(sandbox, daemon, number):
    [publisher], discovery = sandbox.publishers.values(), sandbox.discovery
    time.sleep(1.2)  # Triggers of one network run at least a second apart.
    edit(publisher, name := f"{publisher.node_id}/c{number % 20}", 0)
    discovery.forget_pushes()
    started = time.perf_counter()
    daemon.post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: discovery.accepted, step=0.001)
    seconds = time.perf_counter() - started
    check(not sandbox.differences(name, publisher.contents[name]), "Discovery differs")
    return seconds


def trigger_to_push(versions, repeat, start_other_work=lambda daemon: None, env=None):
    with ExitStack() as stack:
        daemons = {each: stack.enter_context(idle_daemon(each, env or {})) for each in versions}
        sandbox, _ = daemons[versions.today]
        floors = [time_floor(sandbox) for _ in range(repeat)]
        for _, daemon in daemons.values():
            start_other_work(daemon)
        for number, order in enumerate(versions.rounds(repeat)):
            for version in order:
                version.seconds["trigger to push"].append(time_trigger(*daemons[version], number))
    ours = versions.today.seconds["trigger to push"]
    print(f"trigger to push: {spread(ours, ' s', 3)}; that publisher's floor: {spread(floors, ' s', 3)}")
    shares = [taken / (10 * least + 0.1) for taken, least in zip(ours, floors, strict=True)]
    print(f"  ratio to 10 floors plus 100 ms {spread(shares)}; target below 1")


def main():
    given = arguments(__doc__, against="")
    with compared_with(given.against) as versions:
        large_catalog(versions, given.repeat)
        trigger_to_push(versions, 5 * given.repeat)


if __name__ == "__main__":
    main()
