"""Helpers that tests share: waiting, running the command, a daemon, and a sandbox with a database."""

import atexit
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from crawlerd.catalog import feedback
from crawlerd.catalog.admin import status
from crawlerd.config.load import load
from crawlerd.sandbox.network import NETWORK, Sandbox
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.workers.one_pass import sync_in_process

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "crawlerd"]


def shared_data(name):
    path = Path(os.environ.get("CRAWLERD_TEST_DATA", ROOT.parent / "shared" / "data"), name)
    if not path.exists():
        pytest.skip(f"the conformance data is not beside the checkout: {path} is absent")
    return path


def program(name):
    if not (found := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip(f"{name} is not installed; .ci/run lists the Debian packages that the tests can use")
    return found


def unpack_commit(commit, folder):
    """Writes a commit's code into `folder`, laid out as its wheel is. Returns False if git lacks the commit."""
    archive = subprocess.run([program("git"), "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        return False
    subprocess.run([program("tar"), "-x", "-C", folder], input=archive.stdout, check=True)
    for name in ("web", "workers", "migrations"):
        (folder / name).rename(folder / "crawlerd" / name)
    return True


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def reserved_port():
    """A port that refuses connections until a server binds it by number. The system gives it to nobody else."""
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def cases(name):
    return [json.loads(line) for line in shared_data(name).read_text().splitlines()]


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {condition}"
        time.sleep(0.02)
    return result


def environment(**extra):
    theirs = (
        "CRAWLERD_",
        "CRAWLER_",
        "CRAWLD_",
        "HTTP_ADDR",
        "HTTP_API_KEY",
        "DATABASE_URL",
        "LOG_",
        "NOTIFY_",
    )
    kept = {k: v for k, v in os.environ.items() if not k.startswith(theirs) or k == "CRAWLERD_POSTGRES_BIN"}
    return kept | {name: str(value) for name, value in extra.items()}


def crawlerd(*arguments, expect=0, **env):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=environment(**env)
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert expect is None or done.returncode == expect, done.stdout + done.stderr
    return done


def children_of(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
        except OSError:
            continue
        if int(parent) == pid and state != "Z":
            found.append(int(stat.parent.name))
    return sorted(found)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def goods(catalog_id, count=2, **attributes):
    return catalog(catalog_id, [resource(f"r{n}", **attributes) for n in range(count)])


class Daemon:
    """A real `crawlerd serve` on a free port."""

    def __init__(self, *arguments, command=COMMAND, **env):
        self.process = subprocess.Popen(
            [*command, "serve", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=environment(**{"HTTP_ADDR": "127.0.0.1:0", "CRAWLERD_WORKERS": 1, **env}),
        )
        self.output, self._records = [], []
        config = arguments[arguments.index("--config") :][:2] if "--config" in arguments else ()
        self._console = lambda *more: crawlerd("console", *config, *more, **env).stdout.strip()
        self.signs_in = not {"CRAWLD_API_KEY", "CRAWLERD_API_KEY"} & env.keys()
        """Whether requests to the console get the key that crawlerd made."""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        wait_for(lambda: self.logged("ready") or self.process.poll() is not None, 60)
        assert self.logged("ready"), "".join(self.output)
        [ready] = self.logged("ready")
        self.url, self.node_id = f"http://127.0.0.1:{ready['port']}", ready["node"]

    def _read(self):
        for line in self.process.stdout:
            self.output.append(line)
            with suppress(ValueError):  # a line that a kill cut short
                self._records += [json.loads(line)] if line.startswith("{") else []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def logged(self, message):
        return [line for line in self._records if line["msg"].startswith(message)]

    def child(self, slot):
        """The process id of `web`, `leader` or `fetcher-N`."""
        return [line["child"] for line in self.logged("started") if line["slot"] == slot][-1]

    def family(self):
        """The supervisor and all that descend from it."""
        pids = [self.process.pid]
        for pid in pids:
            pids += children_of(pid)
        return pids

    def sign_in_link(self):
        return self._console("--url", self.url)

    @cached_property
    def bearer(self):
        return {"Authorization": f"Bearer {self._console('--show-key')}"}

    def request(self, method, path, **options):
        if self.signs_in and path.startswith("/console"):
            options["headers"] = self.bearer | options.get("headers", {})
        options = {"retries": False, "timeout": 60, "redirect": False, **options}
        # A new connection each time: the server may close an idle one just as it is reused.
        return urllib3.PoolManager().request(method, self.url + path, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body, **options):
        return self.request(
            "POST", path, body=body if isinstance(body, str | bytes) else json.dumps(body), **options
        )

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").data.decode())
        samples = [s for family in families for s in family.samples if s.name == name]
        return sum(s.value for s in samples if labels.items() <= s.labels.items())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
        code = self.process.wait(30)
        self._reader.join(10)
        assert not any("raceback" in line for line in self.output), "".join(self.output)
        return code


class World(Sandbox):
    def __init__(self, database, folder):
        super().__init__()
        self.database = database
        self.folder = folder
        self.keys = {"fetchThreads": 16, "shutdownGraceSeconds": 1}
        self._daemons = []

    def __exit__(self, *_):
        super().__exit__()
        for daemon in self._daemons:
            daemon.stop()

    def config(self, **keys):
        return self.write_config(self.folder / "crawlerd.yaml", self.database.dsn.main, **self.keys | keys)

    def sync(self, **keys):
        """One pass in this process. Returns the code of each failure by name."""
        summary = sync_in_process(load(str(self.config(**keys)), {})[0], self.database)
        return {failure.name: failure.code for failure in summary.failures}

    def run(self, command, *arguments, **options):
        return crawlerd(command, "--config", self.config(), *arguments, **options)

    def daemon(self, *arguments, env=None, **keys):
        self._daemons.append(Daemon("--config", self.config(**keys), *arguments, **env or {}))
        self._daemons[-1].signs_in &= "apiKey" not in self.keys | keys
        return self._daemons[-1]

    def status(self, catalog_id, node=None):
        items = status.catalogs(self.database, node or catalog_id.partition("/")[0], catalog_id)
        return items[0] if items else {}

    def feedback(self, node):
        return feedback.page(self.database, node, None, None, 1000)["items"]

    def told(self, node):
        return {item["code"] for item in self.feedback(node)}

    def sql(self, statement, **parameters):
        return self.database.rows(statement, parameters or None)

    def sweep_next_time(self):
        self.sql("DELETE FROM crawlerd.chore")

    def pass_time(self, seconds=7200):
        """Ages what waits on the database's clock: missing entries, confirmations and parked jobs."""
        earlier = f"- interval '{seconds}s'"
        self.sql(
            f"UPDATE crawlerd.catalog SET missing_since = missing_since {earlier} WHERE missing_since < now()"
        )
        self.sql(f"UPDATE crawlerd.delivery SET confirm_at = confirm_at {earlier}")
        self.sweep_next_time()

    def holds(self, content, networks=(NETWORK,)):
        return not self.differences(content["id"], content, networks)

    def assert_holds(self, *contents, networks=(NETWORK,)):
        found = [line for each in contents for line in self.differences(each["id"], each, networks)]
        assert not found, found[:5]
        assert self.discovery.storage.discarded == []

    def assert_gone(self, catalog_id):
        found = self.differences(catalog_id, None)
        assert not found, found[:5]

    def on_sale(self, network=None):
        storage = self.discovery.storage
        assert storage.search(network) == storage.search(network, text=True)
        return set(storage.search(network))

    def modes(self):
        return [push["message"]["publishDirectives"][0]["updateMode"] for push in self.discovery.pushes()]

    def path(self, file):
        return file["url"].removeprefix(self.host.url)


def page(host, path, *links, text="", **headers):
    body = text + "".join(f'<a href="{link}">{link[:20]}</a>' for link in links)
    return host.put(path, body, "text/html", **headers)


def other_site(host, number):
    return f"http://127.0.0.{number}:{host.port}"


def pages_requested(host):
    return [request.target for request in host.log if request.path != "/robots.txt"]


def gaps(host, address="127.0.0.1"):
    times = sorted(request.time for request in host.log if request.address == address)
    return [later - earlier for earlier, later in itertools.pairwise(times)]
