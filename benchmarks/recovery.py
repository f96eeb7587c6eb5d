"""How long work waits after each kind of death, and behind publishers and sites that hang."""

import signal
import threading
import time

from benchmarks.fleet import Fleet, send_signal
from benchmarks.harness import arguments, spread, wait_for
from crawlerd.ids import fingerprint
from crawlerd.sandbox.host import Host


def seconds_until(condition):
    started = time.monotonic()
    wait_for(condition, step=0.01)
    return time.monotonic() - started


def work_resumes(fleet, name, kill):
    """The seconds from the death of a job's holder until the catalog is in Discovery."""
    host, asked = fleet.sandbox.host, threading.Event()
    path = f"/shop.example/shop.example%2F{name}.v1.json"
    host.routes[path] = lambda request: (
        host.serve_file(request) if asked.is_set() else asked.set() or host.hang()
    )
    fleet.publish(catalog_id := f"shop.example/{name}", 5)
    fleet.trigger()
    asked.wait()
    node, pid = fleet.holder("sync", fingerprint("shop.example", catalog_id))
    kill(node, pid)
    seconds = seconds_until(lambda: fleet.holds(catalog_id))
    if node.process.poll() is not None:
        fleet.replace(fleet.nodes.index(node))
    return seconds


def new_leader_acts(fleet, signal_number):
    """The seconds from killing or freezing the leading node until another node has queued a due listing."""
    wait_for(fleet.leader)
    node = fleet.leader()
    for pid in node.family()[::-1]:
        send_signal(node, pid, signal_number)
    fleet.sql("UPDATE crawlerd.network SET next_list_at = now()")
    seconds = seconds_until(lambda: fleet.sql("SELECT 1 FROM crawlerd.network WHERE next_list_at > now()"))
    wait_for(lambda: fleet.leader() is not node)
    node.kill()
    fleet.replace(fleet.nodes.index(node))
    return seconds


def postgres_returns(fleet, name):
    fleet.cluster.stop("immediate")
    wait_for(lambda: all(node.get("/readyz").status == 503 for node in fleet.nodes))
    fleet.publish(f"shop.example/{name}", 5)
    fleet.cluster.start()
    return seconds_until(fleet.trigger) + seconds_until(lambda: fleet.holds(f"shop.example/{name}"))


def trigger_to_push(fleet):
    time.sleep(1.5)  # Triggers of one network run at least a second apart.
    fleet.publish("shop.example/c", 5)
    return seconds_until(fleet.trigger) + seconds_until(lambda: fleet.holds("shop.example/c"))


def beside_hanging_hosts(publishers, files, sites, repeat):
    addresses = [f"127.0.1.{number + 1}" for number in range(sites)] or ["127.0.1.1"]
    with Fleet(1, workers=1) as fleet, Host(addresses) as stalled:
        host, stalled.intercept = fleet.sandbox.host, stalled.hang
        host.intercept = lambda request: (
            host.hang() if "hog" in request.path and "index" not in request.path else None
        )
        for number in range(publishers):
            (hog := fleet.publisher(f"hog{number}.example")).auto_index = False
            for each in range(files):
                fleet.publish(f"{hog.node_id}/{each}", 1)
            hog.write_index()
        fleet.trigger()
        for address in addresses[:sites]:
            fleet.call("POST", "/v1/runs", {"seeds": [f"http://{address}:{stalled.port}/"]})
        wait_for(
            lambda: (
                sum("%2F" in path for path in host.requested()) >= publishers and len(stalled.log) >= sites
            )
        )
        return [trigger_to_push(fleet) for _ in range(repeat)]


def main():
    given = arguments(__doc__, lease_seconds=10)

    def show(name, target, times):
        print(f"{name}: {spread(times, ' s')}; target {target} s", flush=True)

    rounds = range(given.repeat)
    with Fleet(2, leaseSeconds=given.lease_seconds) as fleet:
        show(
            "a dead fetcher's work",
            5,
            [
                work_resumes(fleet, f"a{n}", lambda node, pid: send_signal(node, pid, signal.SIGKILL))
                for n in rounds
            ],
        )
        show(
            "a dead node's work",
            given.lease_seconds + 5,
            [work_resumes(fleet, f"b{n}", lambda node, _: node.kill()) for n in rounds],
        )
        show("a new leader after a death", 10, [new_leader_acts(fleet, signal.SIGKILL) for _ in rounds])
        show("a new leader after a freeze", 10, [new_leader_acts(fleet, signal.SIGSTOP) for _ in rounds])
        show("a push after Postgres returns", 5, [postgres_returns(fleet, f"c{n}") for n in rounds])
    show("trigger to push beside 500 hanging files", 3, beside_hanging_hosts(1, 500, 0, given.repeat))
    show("trigger to push beside 50 hanging publishers", 3, beside_hanging_hosts(50, 10, 0, given.repeat))
    show("trigger to push beside 50 hanging sites", 3, beside_hanging_hosts(0, 0, 50, given.repeat))


if __name__ == "__main__":
    main()
