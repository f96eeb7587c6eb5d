"""From one seller's trigger to its push, in a large network and in a small one."""

import time
from contextlib import ExitStack, contextmanager
from itertools import product

from benchmarks import catalogs
from benchmarks.edits import edit
from benchmarks.harness import arguments, bench, check, report, timed, wait_for
from benchmarks.versions import compared_with
from crawlerd.sandbox.network import Sandbox
from tests.support import Daemon

FEW = 10


@contextmanager
def synced_network(version, sellers):
    """Yields a synced network with a database of its own, and an idle daemon."""
    with bench() as (postgres, folder), Sandbox() as sandbox:
        catalogs.populate(sandbox, sellers, 1, 5)
        config = sandbox.write_config(folder / "config.yaml", postgres.dsn, indexIntervalSeconds=86_400)
        timed(*version.command, "sync", "--config", config)
        catalogs.check_pushes(sandbox, sellers, 5)
        sandbox.host.keeps_log = True
        with Daemon("--config", config, command=version.command, CRAWLERD_WORKERS=0) as daemon:
            yield postgres, sandbox, daemon


def trigger_to_push(postgres, sandbox, daemon, number):
    wait_for(lambda: not postgres.sql("SELECT FROM crawlerd.job LIMIT 1"), step=0.1)
    time.sleep(0.2)  # Keeps the triggers within the sellers' rate limit.
    publisher, discovery = sandbox.publishers[f"seller{number % FEW}.example"], sandbox.discovery
    edit(publisher, name := f"{publisher.node_id}/c0", 0)
    discovery.forget_pushes()
    sandbox.host.log.clear()
    started = time.perf_counter()
    reply = daemon.post("/crawl/trigger", {"subscriberId": publisher.node_id})
    check(reply.status == 202, f"the trigger got {reply.status}")
    wait_for(lambda: discovery.accepted, step=0.001)
    seconds = time.perf_counter() - started
    check(not sandbox.differences(name, publisher.contents[name]), "Discovery differs")
    own = [path for path in sandbox.host.requested() if publisher.node_id in path]
    check(len(own) == 2, f"the seller got {len(own)} requests, not 2")
    check(len(sandbox.host.log) < FEW, "other sellers were polled too")
    return seconds


def main():
    given = arguments(__doc__, sellers=10_000, repeat=15, against="")
    sizes = {"among many": given.sellers, "among few": FEW}
    with compared_with(given.against) as versions, ExitStack() as stack:
        networks = {
            (name, version): stack.enter_context(synced_network(version, sizes[name]))
            for name, version in product(sizes, versions)
        }
        for number, order in enumerate(versions.rounds(given.repeat)):
            for name, version in product(sizes, order):
                version.seconds[name].append(trigger_to_push(*networks[name, version], number))
        many, few = versions.today.seconds.values()
        report(f"trigger to push among {given.sellers} sellers", many, f"among {FEW}", few, "at most 2")


if __name__ == "__main__":
    main()
