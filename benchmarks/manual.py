"""The PostgreSQL manual as several sites on loopback, for the benchmarks that crawl it."""

from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import check
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.server import Reply

MANUAL = "/usr/share/doc/postgresql-doc-15/html"
MARK = b"<!-- served by "
AT_FULL_SPEED = ["--durable", "--delay", 0, "--allow-private-hosts"]


def _own_copy(host, request):
    """Marks each page with its site's address, because identical bodies would be stored only once."""
    reply = host.serve_file(request)
    if reply.status != 200:
        return reply
    return Reply(200, reply.body + MARK + request.address.encode() + b" -->", reply.headers)


@contextmanager
def served_manual(folder, sites):
    """Yields the server and a seed for each site."""
    files = sorted(Path(folder).glob("*.html"))
    check(files, f"no manual in {folder}; install Debian's postgresql-doc-15 or give --manual")
    addresses = [f"127.0.0.{number + 1}" for number in range(sites)]
    with Host(addresses) as host:
        host.keeps_log = False
        for file in files:
            host.put(f"/{file.name}", file.read_bytes(), "text/html; charset=utf-8")
        host.intercept = lambda request: _own_copy(host, request)
        yield host, [f"http://{address}:{host.port}/index.html" for address in addresses]
