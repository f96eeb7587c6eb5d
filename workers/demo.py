"""`crawlerd demo`: the real commands against a sandbox network, on a throwaway database."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import click

from crawlerd.cli import common
from crawlerd.db.embedded import throwaway_cluster
from crawlerd.errors import CrawlerdError
from crawlerd.net.client import Client
from crawlerd.net.target import RequestTarget
from crawlerd.sandbox.demo_network import DemoNetwork
from crawlerd.sandbox.network import NETWORK, Sandbox
from crawlerd.sandbox.publisher import Json, catalog, resource
from crawlerd.sandbox.row import Row

_FLOUR, _MILK = "mill.example/flour", "dairy.example/milk"
_BAKERY, _MENU = "bakery.example", "bakery.example/menu"


class _Step(NamedTuple):
    event: str
    expected: dict[str, Json | None]
    """What Discovery must hold under each id when the step is over."""
    needs_audit: bool = False


def _flour(rye_price: float) -> Json:
    return catalog(
        _FLOUR, [resource("rye", "Rye flour", price=rye_price), resource("oat", "Oat flour", price=3.0)]
    )


def _publish_a_table(sandbox: Sandbox, folder: Path) -> Json:
    """Acts as a seller with a spreadsheet, and returns the catalog that it has signed."""
    (folder / "menu.csv").write_text("id,name,price,currency\nloaf,Rye loaf,4.20,EUR\n")
    record = json.loads(_crawlerd("keygen", "--node", _BAKERY, "-o", str(folder / "key")))
    sandbox.dedi.add_key(_BAKERY, "key-1", record["details"]["signing_public_key"])
    _crawlerd(
        *(
            "publish",
            str(folder / "menu.csv"),
            "--catalog",
            _MENU,
            "--node",
            _BAKERY,
            "-o",
            str(folder / "public"),
        ),
        *(
            "--key-file",
            str(folder / "key"),
            "--key-id",
            "key-1",
            "--base-url",
            f"{sandbox.host.url}/public/",
        ),
    )
    for path in (folder / "public").rglob("*.json"):
        sandbox.host.put(f"/{path.relative_to(folder)}", path.read_bytes())
    sandbox.dedi.enlist(NETWORK, _BAKERY, f"{sandbox.host.url}/public/index.json")
    [baseline] = (folder / "public" / "catalogs").iterdir()
    signed: Json = json.loads(baseline.read_text())["catalog"]
    return signed


def _steps(sandbox: Sandbox, folder: Path) -> Iterator[_Step]:
    """Acts as the publishers and as Discovery, and yields each step once it has happened."""
    mill, dairy = sandbox.publisher("mill.example"), sandbox.publisher("dairy.example")
    milk = catalog(_MILK, [resource("whole", "Whole milk", price=1.2)])
    mill.publish(_flour(2.5))
    dairy.publish(milk)
    yield _Step("Two publishers sign their catalogs.", {_FLOUR: _flour(2.5), _MILK: milk})

    mill.publish(_flour(2.8))
    yield _Step("The mill changes a price.", {_FLOUR: _flour(2.8), _MILK: milk})

    path = mill.publish(_flour(2.9))["changes"][-1]["url"].removeprefix(sandbox.host.url)
    sandbox.host.put(path, sandbox.host.files[path].body.replace(b"2.9", b"0.1"))
    yield _Step(
        "Someone tampers with the mill's next file. The last good version stays.",
        {_FLOUR: _flour(2.8), _MILK: milk},
    )

    mill.publish(_flour(2.9), compact=True)
    dairy.retire(_MILK)
    flour_alone = {_FLOUR: _flour(2.9), _MILK: None}
    yield _Step("The mill publishes again, and the dairy retires its catalog.", flour_alone)

    sandbox.discovery.lose(_FLOUR, "rye")
    yield _Step("Discovery loses the rye flour, and tells nobody.", flour_alone, needs_audit=True)

    menu = _publish_a_table(sandbox, folder)
    yield _Step(
        "A bakery signs its spreadsheet with crawlerd keygen and publish.", flour_alone | {_MENU: menu}
    )


def _own_environment() -> dict[str, str]:
    """The environment without the user's settings, which could point the demo at a real service."""
    prefixes = ("CRAWLERD_", "CRAWLER_", "CRAWLD_", "HTTP_", "PG", "LOG_", "CREDENTIALS_DIRECTORY")
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


@click.command(epilog=common.example("crawlerd demo", "crawlerd demo --serve"))
@click.option("--serve", is_flag=True, help="Keep a busy network running behind the console, until Ctrl-C.")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="With --serve. Default: 8080, if it is free."
)
def demo(serve: bool, port: int | None) -> None:
    """Sync, edit, tamper, retire and repair a loss on a sandbox network. Needs no configuration."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM must remove the database too.
    common.say("Starting a throwaway database, a registry, a file host and a Discovery service on loopback.")
    with throwaway_cluster() as (_, dsn), Sandbox() as sandbox, tempfile.TemporaryDirectory() as folder:
        config = sandbox.write_config(
            Path(folder, "crawlerd.yaml"),
            dsn,
            discoveryReadUrl=sandbox.discovery.serve_search(dsn).read_url,
            auditAfterSeconds=5 if serve else 0,
            indexIntervalSeconds=2,
            webPrivateHosts="127.0.0.1",
            shutdownGraceSeconds=1,
        )
        if serve:
            with suppress(KeyboardInterrupt):
                _serve(sandbox, config, _default_port() if port is None else port)
        else:
            _run_steps(sandbox, config)


def _run_steps(sandbox: Sandbox, config: Path) -> None:
    for number, step in enumerate(_steps(sandbox, config.parent), 1):
        common.say()
        common.say(f"{number}. {step.event}")
        if step.needs_audit:
            _show_discovery(sandbox)
            _audit(config)
        _sync(config)
        if step.needs_audit:
            _audit(config)
        _show_discovery(sandbox)
        for name, content in step.expected.items():
            if differences := sandbox.differences(name, content):
                raise CrawlerdError(f"Discovery differs from what was signed: {differences[0]}")
    common.say()
    common.say("After every step, Discovery held exactly what was signed and verified.")
    common.say("Add --serve to watch a busier network in the console.")


def _default_port() -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", 8080)):
        return 8080
    return 0


def _serve(sandbox: Sandbox, config: Path, port: int) -> None:
    network = DemoNetwork(sandbox)
    sandbox.host.keeps_log = sandbox.dedi.keeps_log = sandbox.discovery.keeps_log = False
    command = [sys.executable, "-m", "crawlerd", "serve", "--workers", "1", "--config", str(config)]
    environment = _own_environment() | {"HTTP_ADDR": f"127.0.0.1:{port}"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as daemon:
        assert daemon.stdout
        try:
            ready = next((line for line in map(json.loads, daemon.stdout) if line["msg"] == "ready"), None)
            if ready is None:
                raise CrawlerdError("the daemon did not start")
            threading.Thread(target=deque, args=(daemon.stdout, 0), daemon=True).start()  # Discards the log.
            url = f"http://127.0.0.1:{ready['port']}"
            _post(f"{url}/v1/runs", {"seeds": [network.site_url], "follow_links": True, "depth": "deep"})
            sign_in = [*command[:3], "console", "--config", str(config), "--url", url]
            link = subprocess.run(sign_in, capture_output=True, text=True, env=environment, check=True).stdout
            common.say(f"The console is at {url}/console. Ctrl-C stops it.")
            common.say(f"Sign in within five minutes: {link.strip()}")
            common.say(f"Commands work on it too: crawlerd status --config {config}")
            while daemon.poll() is None:
                network.step()
                time.sleep(1)
        finally:
            daemon.terminate()
            daemon.wait()


def _post(url: str, value: object) -> None:
    body, headers = json.dumps(value).encode(), {"Content-Type": "application/json"}
    with Client().open("POST", RequestTarget.parse(url), time.monotonic() + 30, headers, body) as response:
        if response.status >= 300:
            raise CrawlerdError(f"the daemon answered {response.status} to POST {url}")


def _crawlerd(*arguments: str) -> str:
    """Runs a command and returns its output. Exit code 1 is part of the story, so only no output is an error."""
    command = [sys.executable, "-m", "crawlerd", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=_own_environment())
    if not done.stdout:
        raise CrawlerdError(f"crawlerd {arguments[0]} failed: {done.stderr}")
    return done.stdout


def _run(config: Path, name: str, *flags: str) -> Any:
    return json.loads(_crawlerd(name, *flags, "--json", "--config", str(config)))


def _audit(config: Path) -> None:
    report = _run(config, "audit", "--all", "--repair")
    if report["error"]:
        raise CrawlerdError(f"crawlerd audit failed: {report['error']}")
    for each in report["catalogs"]:
        if each["queued"]:
            common.say(f"   crawlerd audit --repair: queued {each['catalogId']}: {each['detail']}")


def _sync(config: Path) -> None:
    summary = _run(config, "sync")
    refused = [each for each in summary["failures"] if each["kind"] != "audit"]
    common.say(
        f"   crawlerd sync: {summary['pushed']} pushed, {summary['wiped']} wiped, {len(refused)} refused"
    )
    for failure in refused:
        common.say(f"   refused {failure['name']}: {failure['code']}")


def _show_discovery(sandbox: Sandbox) -> None:
    storage = sandbox.discovery.storage
    for name, resource_ids in sorted(storage.search(NETWORK).items()):
        rows = (storage.rows[name][each] for each in resource_ids)
        prices = ", ".join(f"{row.resource['descriptor']['name']} {_price(row):.2f}" for row in rows)
        common.say(f"   Discovery holds {name}: {prices}")


def _price(row: Row) -> Any:
    offer = next(iter(row.offers.values()))
    return row.resource["resourceAttributes"].get("price") or offer["offerAttributes"]["price"]["value"]
