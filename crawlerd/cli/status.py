"""`crawlerd status`: from the database for an operator, or over HTTP for a publisher."""

import time
from typing import Any
from urllib.parse import urlencode

import click
import orjson

from crawlerd.catalog.rules.signing import Signer
from crawlerd.catalog.store import feedback as feedback_store
from crawlerd.catalog.store import status as status_store
from crawlerd.cli import common
from crawlerd.config.settings import MIB, Settings
from crawlerd.errors import CrawlerdError
from crawlerd.net.client import Client, Egress
from crawlerd.net.errors import NetError
from crawlerd.net.inflate import capped
from crawlerd.net.target import Target
from crawlerd.text import read_saved

_FEEDBACK_SHOWN = 200
_CAUSES_SHOWN = 10
_DETAILS = ("message", "url", "expected", "found", "fix")
_ALWAYS = {
    "status": {"catalogId", "entryVersion"},
    "feedback": {"time", "code", "catalogId", "count", *_DETAILS},
}


@click.command(
    epilog=common.example(
        "crawlerd status --config crawlerd.yaml --node mill.example --feedback",
        "crawlerd status --url https://crawler.example/crawl --node mill.example --key-id key-1 --key-file key",
    )
)
@common.config_option
@common.node_option
@common.catalog_option
@click.option("--feedback", is_flag=True, help="Show the publisher's refusals and warnings. Needs --node.")
@click.option(
    "--url", metavar="URL", help="Ask the crawler at this URL instead of the database. Needs --node."
)
@click.option("--key-id", metavar="ID", help="With --url: the registry's id of the key to sign with.")
@click.option(
    "--key-file", metavar="FILE", type=click.Path(), help="With --url: that key's base64 seed, or PEM."
)
@common.json_option
def status(
    config: str | None,
    node: str | None,
    catalog: str | None,
    feedback: bool,
    url: str | None,
    key_id: str | None,
    key_file: str | None,
    as_json: bool,
) -> None:
    """Show where each catalog stands, and why."""
    if (feedback or url) and not node:
        raise click.UsageError("--feedback and --url need --node")
    if bool(key_id) != bool(key_file) or (key_file and not url):
        raise click.UsageError("--key-id and --key-file go together, with --url")
    settings = common.load_settings(config)
    others: list[status_store.Failure] = []
    told: list[dict[str, Any]] = []
    if url and node:
        signer = Signer(node, key_id, read_saved(key_file, MIB)) if key_id and key_file else None
        query = {"subscriberId": node, "catalogId": catalog or "", "limit": _FEEDBACK_SHOWN}
        reply = _ask(settings, url, "feedback" if feedback else "status", query, signer)
    else:
        with common.open_database(settings) as database:
            if feedback and node:
                reply = feedback_store.page(database, node, catalog, None, _FEEDBACK_SHOWN)
            else:
                reply = status_store.catalogs(database, node, catalog, more=True)
                failures = status_store.failures(database)
                others = [
                    f for f in failures if f.kind != "catalog" and (not node or f.node_id in ("", node))
                ]
                for item in reply if catalog else ():
                    told += feedback_store.page(database, item["nodeId"], catalog, None, _FEEDBACK_SHOWN)[
                        "items"
                    ]
    if catalog and not reply:
        causes = "".join(f"\n{each.title}: {each.error}" for each in others[:_CAUSES_SHOWN])
        raise CrawlerdError(f"catalog not found: {catalog} is in no index that has been read.{causes}")
    if as_json:
        common.print_json(reply)
    elif feedback:
        _print_feedback(reply["items"])
    else:
        _print_catalogs(reply, [] if catalog else others)
        if told:
            common.say("What its publisher is told:")
            _print_feedback(told)


def _ask(settings: Settings, url: str, route: str, query: dict[str, object], signer: Signer | None) -> Any:
    try:
        base = Target.parse(url)
        prefix = base.path.rstrip("/").removesuffix("/status").removesuffix("/feedback") or "/crawl"
        target = base._replace(path=f"{prefix}/{route}?{urlencode(query)}")
        headers = {"Authorization": signer.authorization(b"", time.time())} if signer else {}
        deadline = time.monotonic() + settings.fetch_timeout_seconds
        with Client(egress=Egress.of(settings)).open("GET", target, deadline, headers) as response:
            body = b"".join(capped(response.chunks(), 256 * MIB, "the reply"))
        if response.status != 200:
            raise CrawlerdError(
                f"the crawler answered HTTP {response.status}: {body[:300].decode(errors='replace').strip()}"
            )
        reply = orjson.loads(body)
        items = reply.get("items") if route == "feedback" and isinstance(reply, dict) else reply
        if not isinstance(items, list) or not all(
            isinstance(i, dict) and i.keys() >= _ALWAYS[route] for i in items
        ):
            raise CrawlerdError(f"the reply is not a crawler's {route}; check --url")
        return reply
    except (NetError, orjson.JSONDecodeError) as error:
        raise CrawlerdError(f"no usable reply from the crawler: {error}") from None


def _print_catalogs(items: list[dict[str, Any]], others: list[status_store.Failure]) -> None:
    names = [status_store.with_node(item["catalogId"], item.get("nodeId", "")) for item in items]
    width = min(60, max(map(len, [*names, "CATALOG"])))
    if items:
        common.say(f"{'CATALOG':{width}}  STATE      VERSION  UPDATED")
    for item, title in zip(items, names, strict=True):
        flags = [name for name in ("abandoned", "parked", "queued", "retired") if item.get(name)]
        state = flags[0] if flags else "refused" if "lastError" in item else item.get("state", "synced")
        common.say(f"{title:{width}}  {state:9}  {item['entryVersion']:7}  {item.get('updatedAt', '')}")
        if "lastError" in item:
            common.say(f"    {item['lastError']}")
        if "heldBack" in item:
            common.say(f"    held back: {item['heldBack']}")
    if not items:
        common.say("No catalogs.")
    for failure in others:
        common.say(f"{failure.title}: {failure.error}")


def _print_feedback(items: list[dict[str, Any]]) -> None:
    for item in items:
        repeats = f" ({item['count']} times)" if item["count"] > 1 else ""
        common.say(f"{item['time']}  {item['code']}  {item['catalogId']}{repeats}")
        for name in _DETAILS:
            if item[name]:
                common.say(f"    {name}: {item[name]}")
    if not items:
        common.say("No feedback.")
