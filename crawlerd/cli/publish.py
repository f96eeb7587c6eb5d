"""`crawlerd keygen` and `crawlerd publish`."""

import base64
import os
import time
from contextlib import nullcontext
from pathlib import Path

import click
import orjson
from nacl.signing import SigningKey

from crawlerd.catalog.clients.registry import Registry
from crawlerd.catalog.clients.signing import read_private_key
from crawlerd.catalog.formats.index import is_path_safe
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.keys import PublicKey, decode_base64
from crawlerd.catalog.publisher import check, published
from crawlerd.catalog.publisher.edits import Edit, next_versions
from crawlerd.catalog.publisher.published import INDEX, PublishedFolder, Remembered
from crawlerd.catalog.publisher.signing import FileSigner, Version
from crawlerd.catalog.publisher.source import read_source
from crawlerd.cli import common
from crawlerd.cli.check import print_finding
from crawlerd.config import values
from crawlerd.config.settings import MIB, Settings
from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.metrics import Metrics
from crawlerd.net.client import Client, Egress
from crawlerd.net.errors import NetError
from crawlerd.net.target import RequestTarget
from crawlerd.saved_files import read_saved
from crawlerd.text import without_credentials


@click.command(epilog=common.example("crawlerd keygen --output key"))
@click.option("--output", "-o", metavar="FILE", type=click.Path(), required=True, help="For the private key.")
@click.option("--node", metavar="ID", default="YOUR-DOMAIN", help="Your subscriber id, for the record shown.")
def keygen(output: str, node: str) -> None:
    """Make a signing key, and print the public key with the record to register. An existing file is never replaced."""
    key = SigningKey.generate()
    try:
        descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise CrawlerdError(f"{output} exists, and may be the key that your catalogs rest on") from None
    with os.fdopen(descriptor, "wb") as file:
        file.write(base64.b64encode(bytes(key)) + b"\n")
        os.fsync(descriptor)
    common.say(f"The private key is in {output}. Keep it secret. The public key is {_public(key)}", err=True)
    common.say(
        "Register this record in DeDi, with your own addresses. Its id there is your key's id.", err=True
    )
    details = {
        "subscriber_id": node,
        "url": f"https://{node}/beckn",
        "type": "BPP",
        "signing_public_key": _public(key),
    }
    common.print_json(
        {"details": details, "meta": {"catalog_index_urls": [{"url": f"https://{node}/{INDEX}"}]}}
    )


@click.command(
    epilog=common.example(
        "crawlerd publish menu.csv --catalog mill.example/menu --node mill.example --key-file key --key-id key-1"
        " --base-url https://files.mill.example/shop/ -o public/",
        "crawlerd publish menu.csv --key-file key -o public/",
        "crawlerd publish --pause --catalog mill.example/menu --key-file key -o public/",
    )
)
@click.argument("source", required=False, type=click.Path(path_type=Path))
@click.option(
    "--output",
    "-o",
    metavar="DIR",
    type=click.Path(path_type=Path),
    required=True,
    help="The folder to upload.",
)
@click.option("--key-file", metavar="FILE", type=click.Path(), required=True, help="From `crawlerd keygen`.")
@click.option("--key-id", metavar="ID", help="The key's id in the registry. Default: looked up in --network.")
@click.option("--catalog", metavar="ID", type=common.given_text, help="Such as mill.example/menu.")
@click.option("--node", metavar="ID", help="Your subscriber id.")
@click.option("--base-url", metavar="URL", help="Where the folder will be served.")
@click.option(
    "--shop-name", metavar="TEXT", type=common.given_text, help="For a table. Default: the subscriber id."
)
@click.option(
    "--network",
    "networks",
    metavar="ID",
    multiple=True,
    type=common.given_text,
    help="Sell only in these networks.",
)
@click.option(
    "--pause/--resume", "is_paused", default=None, help="Take the catalog off sale, or put it back."
)
@click.option("--retire", is_flag=True, help="Withdraw the catalog for good. Its id cannot be used again.")
@click.option("--allow-removals", is_flag=True, help="Publish even if most items would be removed.")
@click.option("--dry-run", is_flag=True, help="Say what would be written, and write nothing.")
@click.option("--trigger", metavar="URL", help="Tell this crawler, if the folder is served as it is.")
@click.option("--registry", metavar="URL", help="The DeDi base URL, to look up the key's id.")
@common.config_option
def publish(
    source: Path | None,
    output: Path,
    key_file: str,
    key_id: str | None,
    catalog: str | None,
    node: str | None,
    base_url: str | None,
    shop_name: str | None,
    networks: tuple[str, ...],
    is_paused: bool | None,
    retire: bool,
    allow_removals: bool,
    dry_run: bool,
    trigger: str | None,
    registry: str | None,
    config: str | None,
) -> None:
    """Sign a catalog into a folder. SOURCE is a table (.csv, .xlsx) or a Beckn catalog (.json).

    The folder remembers the flags. With a new key or base URL, all of its catalogs are signed afresh.
    """
    settings = common.load_settings(config, registry_url=registry)
    if Path(key_file).resolve().is_relative_to(output.resolve()):
        raise ConfigError([f"{key_file} is inside {output}, so it would be uploaded; move it elsewhere"])
    key = read_private_key(read_saved(key_file, MIB))
    with nullcontext() if dry_run else published.locked(output):
        folder = PublishedFolder(output, settings)
        flags = folder.remembered
        _remember(flags, node, base_url, shop_name)
        keys = [PublicKey(decode_base64(each)) for each in (_public(key), *flags.key_ids)]
        signer = FileSigner(key, _key_id(flags, _public(key), key_id, networks, settings), flags.base_url)
        content = None
        if source:
            catalog = catalog or flags.catalogs.get(source.name)
            content = _checked(
                read_source(source, catalog, flags.node, flags.shop_name or flags.node), flags.node, settings
            )
            catalog = flags.catalogs[source.name] = catalog or content["id"]
        fields: Json = {"networkIds": list(networks)} if networks else {}
        fields |= {} if is_paused is None else {"isActive": not is_paused}
        versions = next_versions(folder, Edit(catalog, content, fields, retire, allow_removals), signer, keys)
        for name, version in versions.items():
            if version.file:
                check.check_file_size(len(version.file.served), version.file.unpacked_size, settings)
            common.say(f"{name}: {_described(version)}")
        if not dry_run:
            folder.write(versions, signer)
    if not versions or dry_run:
        common.say("Nothing was written." if versions else "Nothing has changed.")
        return
    common.say(f"Upload {output / 'catalogs'} first, and then {output / INDEX} to {flags.base_url}{INDEX}")
    if trigger:
        _trigger(trigger, flags.node, settings)


def _public(key: SigningKey) -> str:
    return PublicKey(bytes(key.verify_key)).text


def _remember(flags: Remembered, node: str | None, base_url: str | None, shop_name: str | None) -> None:
    if node and flags.node not in ("", node):
        raise ConfigError(
            [f"--node: this folder belongs to {flags.node}; give each subscriber a folder of its own"]
        )
    flags.node, flags.shop_name = node or flags.node, shop_name or flags.shop_name
    if not is_path_safe(flags.node):
        raise ConfigError(["give --node, your subscriber id, such as mill.example"])
    if base_url:
        try:
            flags.base_url = values.base_url(base_url).removesuffix(f"/{INDEX}").rstrip("/") + "/"
        except ValueError as error:
            raise ConfigError([f"--base-url: {error}"]) from None
        if without_credentials(base_url) != base_url:
            raise ConfigError(["--base-url: the index is public, so its URLs may hold no password"])
    if not flags.base_url:
        raise ConfigError(["give --base-url, the address at which the folder will be served"])


def _key_id(
    flags: Remembered, public_key: str, given: str | None, networks: tuple[str, ...], settings: Settings
) -> str:
    key_id = given or flags.key_ids.get(public_key)
    for network in networks or settings.networks:
        key_id = key_id or Registry(settings, Metrics()).key_id(network, flags.node, public_key)
    if not key_id or not is_path_safe(key_id):
        raise ConfigError(
            [f"give --key-id, or a --network that lists {flags.node} with the public key {public_key}"]
        )
    flags.key_ids[public_key] = key_id
    return key_id


def _checked(document: Json, node_id: str, settings: Settings) -> Json:
    content, report = check.unsigned(document, node_id, settings)
    for catalog_id, fault in report.findings:
        print_finding(catalog_id, fault)
    if content is None or not report.passed:
        raise CrawlerdError(
            f"nothing was published, because of {common.counted(len(report.faults), 'fault')}"
        )
    return content


def _described(version: Version) -> str:
    if "retiredAt" in version.entry:
        return "retired"
    state = "paused" if version.entry.get("isActive") is False else "on sale"
    return f"entryVersion {version.entry['entryVersion']}, {state}" + (
        f", {version.file.name}" if version.file else ""
    )


def _trigger(url: str, node_id: str, settings: Settings) -> None:
    try:
        base = RequestTarget.parse(url)
        target = base._replace(path=f"{base.path.rstrip('/').removesuffix('/trigger') or '/crawl'}/trigger")
        body, deadline = (
            orjson.dumps({"subscriberId": node_id}),
            time.monotonic() + settings.fetch_timeout_seconds,
        )
        headers = {"Content-Type": "application/json"}
        with Client(egress=Egress.of(settings)).open("POST", target, deadline, headers, body) as response:
            problem = None if response.status in (200, 202) else f"it answered HTTP {response.status}"
    except NetError as error:
        problem = str(error)
    if problem:
        raise CrawlerdError(f"the files are written, but the crawler was not told: {problem}")
    common.say("The crawler has been told.")
