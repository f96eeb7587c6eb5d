"""`crawlerd demo`: the real `crawlerd sync` against a sandbox network, on a throwaway database."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from crawlerd.cli import common
from crawlerd.db.embedded import throwaway_cluster
from crawlerd.errors import CrawlerdError
from crawlerd.sandbox.network import NETWORK, Sandbox
from crawlerd.sandbox.publisher import Json, catalog, resource

_FLOUR, _MILK = "mill.example/flour", "dairy.example/milk"


def _flour(rye_price: float) -> Json:
    return catalog(
        _FLOUR, [resource("rye", "Rye flour", price=rye_price), resource("oat", "Oat flour", price=3.0)]
    )


def _story(sandbox: Sandbox) -> Iterator[tuple[str, dict[str, Json | None]]]:
    """Acts as the publishers, and yields what happened with what Discovery must then hold."""
    mill, dairy = sandbox.publisher("mill.example"), sandbox.publisher("dairy.example")
    milk = catalog(_MILK, [resource("whole", "Whole milk", price=1.2)])
    mill.publish(_flour(2.5))
    dairy.publish(milk)
    yield "Two publishers sign their catalogs.", {_FLOUR: _flour(2.5), _MILK: milk}

    mill.publish(_flour(2.8))
    yield "The mill changes a price.", {_FLOUR: _flour(2.8), _MILK: milk}

    path = mill.publish(_flour(2.9))["changes"][-1]["url"].removeprefix(sandbox.host.url)
    sandbox.host.put(path, sandbox.host.files[path].body.replace(b"2.9", b"0.1"))
    yield (
        "Someone tampers with the mill's next file. The last good version stays.",
        {_FLOUR: _flour(2.8), _MILK: milk},
    )

    mill.publish(_flour(2.9), compact=True)
    dairy.retire(_MILK)
    yield "The mill publishes again, and the dairy retires its catalog.", {_FLOUR: _flour(2.9), _MILK: None}


def _own_environment() -> dict[str, str]:
    """The user's settings must not point the demo at a real service."""
    theirs = ("CRAWLERD_", "CRAWLER_", "CRAWLD_", "HTTP_", "PG", "CREDENTIALS_DIRECTORY")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)}


@click.command(epilog=common.example("crawlerd demo"))
def demo() -> None:
    """Sync, edit, tamper and retire on a sandbox network. Needs no configuration."""
    common.say("Starting a throwaway database, a registry, a file host and a Discovery service on loopback.")
    with throwaway_cluster() as (_, dsn), Sandbox() as sandbox, tempfile.TemporaryDirectory() as folder:
        config = sandbox.write_config(Path(folder, "crawlerd.yaml"), dsn)
        for number, (event, expected) in enumerate(_story(sandbox), 1):
            common.say()
            common.say(f"{number}. {event}")
            _sync(config)
            _show(sandbox)
            storage = sandbox.discovery.storage
            if wrong := [
                line for name, content in expected.items() for line in storage.differences(name, content)
            ]:
                raise CrawlerdError(f"Discovery differs from what was signed: {wrong[0]}")
    common.say()
    common.say("After every step, Discovery held exactly what was signed and verified.")


def _sync(config: Path) -> None:
    command = [sys.executable, "-m", "crawlerd", "sync", "--json", "--config", str(config)]
    done = subprocess.run(command, capture_output=True, text=True, env=_own_environment())
    if not done.stdout:
        raise CrawlerdError(f"crawlerd sync failed: {done.stderr}")
    summary = json.loads(done.stdout)
    common.say(
        f"   crawlerd sync: {summary['pushed']} pushed, {summary['wiped']} wiped, {summary['failed']} refused"
    )
    for failure in summary["failures"]:
        common.say(f"   refused {failure['name']}: {failure['code']}")


def _show(sandbox: Sandbox) -> None:
    storage = sandbox.discovery.storage
    for name, resource_ids in sorted(storage.search(NETWORK).items()):
        goods = (storage.rows[name][each].resource for each in resource_ids)
        prices = ", ".join(f"{g['descriptor']['name']} {g['resourceAttributes']['price']:.2f}" for g in goods)
        common.say(f"   Discovery holds {name}: {prices}")
