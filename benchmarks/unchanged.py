"""A pass over unchanged indexes, beside a bare loop of conditional GETs. With --tls 1, each has its own TLS host."""

import itertools
import json
import resource
import ssl
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import trustme

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, check, report, report_costs, spread, timed
from benchmarks.versions import compared_with
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.network import NETWORK, Sandbox
from crawlerd.sandbox.publisher import Publisher

BARE_LOOP = """
import json, ssl, sys, urllib3
context = ssl.create_default_context()
context.load_verify_locations(sys.argv[2])
http = urllib3.PoolManager(ssl_context=context)
for url, etag in json.load(open(sys.argv[1])):
    assert http.request("GET", url, headers={"If-None-Match": etag}).status == 304
"""
PASS = "a pass"
ROW_VERSIONS = "SELECT sum(xmin::text::bigint) FROM crawlerd.catalog"


def tls_hosts(sandbox, authority, stack):
    """Yields hosts on ports of their own, which share the files and the log of the sandbox's host."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    while True:
        host = stack.enter_context(Host(tls=context))
        host.files, host.log = sandbox.host.files, sandbox.host.log
        yield host


def populate(sandbox, hosts, publishers, count):
    for number in range(publishers):
        node_id, urls = f"seller{number}.example", []
        for each in range(count // publishers):
            index = Publisher(node_id, next(hosts), sandbox.dedi, folder=f"{node_id}/{each}")
            index.publish(catalogs.content(f"{node_id}/c{each}", 1))
            urls.append(index.index_url)
            yield index.index_url, sandbox.host.files[index.index_path].headers["ETag"]
        sandbox.dedi.enlist(NETWORK, node_id, *urls)


@contextmanager
def synced_database(version, sandbox, indexes, ca_file):
    """Syncs into a database of this version's own, and yields a function that times one more pass.

    The function returns how many requests the registry got.
    """
    with bench() as (postgres, folder):
        config = sandbox.write_config(folder / "config.yaml", postgres.dsn, caFile=str(ca_file))
        timed(*version.command, "sync", "--config", config)
        catalogs.check_pushes(sandbox, indexes, 1)
        before = postgres.sql(ROW_VERSIONS)

        def time_pass():
            sandbox.host.log.clear()
            sandbox.dedi.log.clear()
            with postgres.metered(version.postgres_costs[PASS], indexes):
                version.run(PASS, "sync", "--config", config)
            check([each.status for each in sandbox.host.log] == [304] * indexes, "not one 304 for each index")
            is_untouched = not sandbox.discovery.accepted and postgres.sql(ROW_VERSIONS) == before
            check(is_untouched, "something was rewritten")
            return len(sandbox.dedi.log)

        yield time_pass


def main():
    given, bare = arguments(__doc__, indexes=10_000, publishers=10_000, tls=0, against=""), []
    with compared_with(given.against) as versions, Sandbox() as sandbox, ExitStack() as stack:
        etags = Path(stack.enter_context(TemporaryDirectory()), "etags.json")
        authority, ca_file = trustme.CA(), etags.with_name("ca.pem")
        authority.cert_pem.write_to_path(ca_file)
        hosts = tls_hosts(sandbox, authority, stack) if given.tls else itertools.repeat(sandbox.host)
        etags.write_text(json.dumps(list(populate(sandbox, hosts, given.publishers, given.indexes))))
        time_pass = {
            each: stack.enter_context(synced_database(each, sandbox, given.indexes, ca_file))
            for each in versions
        }
        for order in versions.rounds(given.repeat):
            bare.append(timed(sys.executable, "-c", BARE_LOOP, etags, ca_file).seconds)
            lookups = {version: time_pass[version]() for version in order}

        today = versions.today
        print(f"{given.indexes} indexes of {given.publishers} publishers; {lookups[today]} registry requests")
        report(PASS, today.seconds[PASS], "bare loop", bare, f"at most {1.5 if given.tls else 2}")
        cpu = [each.cpu_seconds * 1000 / given.indexes for each in today.timings[PASS]]
        print(f"  crawlerd's CPU: {spread(cpu, ' ms')} for each index")
        report_costs(today.postgres_costs[PASS], "index")


if __name__ == "__main__":
    main()
