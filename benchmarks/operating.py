"""An operator's and a data engineer's everyday jobs through each interface, at the usual size and at ten times it."""

import sys
import time
from collections import defaultdict

import orjson

from benchmarks.harness import CRAWLERD, arguments, bench, check, timed, wait_for
from benchmarks.web_growth import generated_site
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.network import NETWORK, Sandbox
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.server import Reply
from tests.support import Daemon, goods, page

NODE = "seller.example"
LIBRARY_CRAWL = """
import sys
from crawlerd.site import crawl
pages = sum(1 for _ in crawl(sys.argv[1], max_pages=-1, delay=0, allow_private_hosts=True))
sys.exit(pages != int(sys.argv[2]))"""


def request_seconds(daemon, path, expected):
    """Returns the shortest of three times, since the first request of a kind also loads its code."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        reply = daemon.get(path, headers=daemon.bearer)
        times.append(time.perf_counter() - started)
        check(
            reply.status == 200 and expected in reply.data,
            f"{path} answered {reply.status}: {reply.data[:200]}",
        )
    return min(times)


def catalog_jobs(postgres, folder, items):
    resources = [resource(f"sku-{each}", f"Loaf {each}", price=each % 90 + 1) for each in range(items)]
    offers = [{"id": f"offer-{each}", "resourceIds": [f"sku-{each}"]} for each in range(items)]
    last = f"sku-{items - 1}"
    with Sandbox() as sandbox:
        sandbox.publisher(NODE).publish(catalog(f"{NODE}/bread", resources, offers))
        config = ["--config", sandbox.write_config(folder / "config.yaml", postgres.dsn)]
        yield "sync, command", timed(*CRAWLERD, "sync", *config).seconds
        yield (
            "explain, command",
            timed(*CRAWLERD, "explain", NODE, "--item", last, *config, statuses=(0, 1)).seconds,
        )
        with Daemon(*config) as daemon:
            path = f"/v1/catalogs/explain?node={NODE}"
            yield (
                "explain, API, last page",
                request_seconds(daemon, f"{path}&cursor={items - 1}", last.encode()),
            )
            yield (
                "explain, console, first page",
                request_seconds(daemon, f"/console/explain?node={NODE}", b"sku-0"),
            )
            yield (
                "explain, console, search",
                request_seconds(daemon, f"/console/explain?node={NODE}&q={last}", b"Loaf"),
            )
        yield (
            "erase, command",
            timed(*CRAWLERD, "erase", "--node", NODE, "--reason", "asked", "--yes", *config).seconds,
        )
        check(postgres.sql("SELECT count(*) FROM crawlerd.blob") == [(0,)], "erase left a file")


def web_jobs(postgres, folder, pages):
    env = {"DATABASE_URL": postgres.dsn, "CRAWLERD_AUTH_DISABLED": "true", "CRAWLERD_WEB_PER_HOST_DELAY": "0"}
    with Host() as host, Daemon(CRAWLERD_WEB_PRIVATE_HOSTS="127.0.0.1", **env) as daemon:
        host.keeps_log, host.intercept, seed = False, generated_site(pages), f"{host.url}/articles/0"
        yield "crawl, library", timed(sys.executable, "-c", LIBRARY_CRAWL, seed, pages).seconds
        body = {"seeds": [seed], "follow_links": True, "max_pages": -1, "name": "docs", "check_links": True}
        runs = []
        for name in ("dataset with link check, API", "the same again, API"):
            started = time.perf_counter()
            run = daemon.post("/v1/runs", body | {"max_depth": 10}).json()["run_id"]
            wait_for(lambda run=run: daemon.get(f"/v1/runs/{run}").json()["state"] == "finished", 600, 0.1)
            yield name, time.perf_counter() - started
            runs.append(run)
        check(daemon.get(f"/v1/runs/{run}").json()["changes"] == {"unchanged": pages}, "pages changed")
        wait_for(lambda: not postgres.sql("SELECT 1 FROM crawlerd.job WHERE kind = 'links'"), step=0.1)
        yield "bad links, API", request_seconds(daemon, f"/v1/runs/{run}/links", b"bad_links")
        yield "a run's page, console", request_seconds(daemon, f"/console/runs/{run}", b"Article")
        yield (
            "a dataset's changes, API",
            request_seconds(daemon, f"/v1/datasets/docs/changes?since={runs[0]}", b""),
        )
        yield "a dataset's export, API", request_seconds(daemon, "/v1/datasets/docs/export", b"Article")
        output = folder / "pages.jsonl"
        yield (
            "a dataset's export, command",
            timed(*CRAWLERD, "export", "--name", "docs", "-o", output, **env).seconds,
        )
        with output.open("rb") as lines:
            check(len({orjson.loads(line)["url"] for line in lines}) == pages, "the export lacks pages")
        yield (
            "deleting a dataset, command",
            timed(*CRAWLERD, "runs", "--delete-dataset", "docs", **env).seconds,
        )


def scheduled_jobs(postgres, folder, datasets):
    env = {"DATABASE_URL": postgres.dsn, "CRAWLERD_WEB_PER_HOST_DELAY": "0"}
    with Host() as host, Daemon(CRAWLERD_WEB_PRIVATE_HOSTS="127.0.0.1", **env) as daemon:
        notices = []
        host.routes["/hook"] = lambda request: notices.append(request) or Reply(204)
        for each in range(datasets):
            body = {"seeds": [page(host, f"/{each}")], "name": f"feed-{each}", "every": "1h"}
            reply = daemon.post("/v1/runs", body | {"notify": f"{host.url}/hook"}, headers=daemon.bearer)
            check(reply.status == 202, reply.data)
            wait_for(lambda started=each: started - len(notices) < 100, 600)
        wait_for(lambda: len(notices) == datasets, 600)
        started = time.perf_counter()
        postgres.sql("UPDATE crawlerd.dataset SET next_run_at = now()")
        wait_for(lambda: len(notices) == 2 * datasets, 600)
        yield "all are due at once, until the last notice", time.perf_counter() - started
        yield "their list, API", request_seconds(daemon, "/v1/datasets", b"feed-0")
        yield "their metrics", request_seconds(daemon, "/metrics", b"feed-0")


def traced_jobs(postgres, folder, catalogs):
    for name, has_traces in (("without traces", False), ("with traces", True)):
        postgres.reset()
        with Sandbox() as sandbox:
            sandbox.host.routes["/v1/traces"] = lambda request: Reply(200)
            env = {"OTEL_EXPORTER_OTLP_ENDPOINT": sandbox.host.url} if has_traces else {}
            with Daemon(
                "--config", sandbox.write_config(folder / "config.yaml", postgres.dsn), **env
            ) as daemon:
                wait_for(lambda: postgres.sql("SELECT 1 FROM crawlerd.network WHERE tried_at IS NOT NULL"))
                for first in range(0, catalogs, 10):
                    seller = sandbox.publisher(f"seller-{first}.example")
                    for each in range(10):
                        seller.publish(goods(f"{seller.node_id}/{each}", 20))
                started = time.perf_counter()
                daemon.post("/crawl/trigger", {"networkId": NETWORK}, headers=daemon.bearer)
                wait_for(lambda: len(sandbox.discovery.accepted) >= catalogs, 600, 0.05)
                yield f"a network's trigger to its last push, {name}", time.perf_counter() - started


def main():
    given = arguments(__doc__, items=3000, pages=2000, datasets=50, catalogs=200, only="")
    kinds = {"items": catalog_jobs, "pages": web_jobs, "datasets": scheduled_jobs, "catalogs": traced_jobs}
    with bench() as (postgres, folder):
        for unit in [given.only] if given.only else kinds:
            jobs, size = kinds[unit], getattr(given, unit)
            times = defaultdict(list)
            for scale in (1, 10):
                postgres.reset()
                for name, seconds in jobs(postgres, folder, scale * size):
                    times[name].append(seconds)
            print(f"Seconds with {size} and {10 * size} {unit}:")
            for name, (small, large) in times.items():
                print(f"{small:8.3f} {large:8.3f}  x{large / small:<5.1f} {name}")


if __name__ == "__main__":
    main()
