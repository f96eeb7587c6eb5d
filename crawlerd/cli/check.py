"""`crawlerd check`."""

import os
import sys
import zipfile
from functools import partial
from pathlib import Path

import click

from crawlerd.catalog.archive.proof_files import LISTING, ProofChecker
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.keys import PublicKey, decode_public_key
from crawlerd.catalog.formats.proof import key_in_record
from crawlerd.catalog.publisher.check import Checker, Report, fails_a_check, unsigned
from crawlerd.catalog.publisher.folder import UntrustedFolder, unzipped
from crawlerd.catalog.publisher.source import SUFFIXES, read_source
from crawlerd.catalog.publisher.upload import Upload
from crawlerd.cli import common
from crawlerd.config.settings import MIB, Settings
from crawlerd.errors import ConfigError
from crawlerd.saved_files import read_saved
from crawlerd.text import printable

_ANY_KEY_ID = ""
_NOT_PROVED = "The times and the state in catalogs.json are the operator's own record, and are not proved"


@click.command(
    epilog=common.example(
        "crawlerd check https://files.mill.example/index.json",
        "crawlerd check http://localhost:8000/index.json --allow-private-hosts --public-key key.pub",
        "crawlerd check --subscriber mill.example --network agri.example/prod",
        "crawlerd check public/ --public-key key.pub",
        "crawlerd check dispute/ --public-key key-1=key.pub",
    )
)
@click.argument("location", metavar="[INDEX_URL | DIR | FILE]", required=False)
@common.config_option
@click.option(
    "--public-key",
    "public_keys",
    metavar="[KEY_ID=]KEY",
    multiple=True,
    help="Use this key instead of the registry's or the proof's: base64, PEM, or a file that holds either.",
)
@click.option("--subscriber", "--node", metavar="ID", help="With --network: start at the registry's record.")
@click.option("--network", metavar="ID", help="The network that should list the subscriber.")
@click.option(
    "--registry", metavar="URL", help="The DeDi base URL. Default: the config's, or the public one."
)
@click.option("--allow-private-hosts", is_flag=True, help="Allow loopback and private addresses.")
@common.json_option
def check(
    location: str | None,
    config: str | None,
    public_keys: tuple[str, ...],
    subscriber: str | None,
    network: str | None,
    registry: str | None,
    allow_private_hosts: bool,
    as_json: bool,
) -> None:
    """Verify a publisher's index and every file in it, as the daemon would. Warnings alone exit 0.

    DIR is a folder before upload, or one from `crawlerd export --proof`, which needs no network. It may be a zip.
    FILE is an unsigned catalog or a table, as `crawlerd publish` takes them.
    """
    if bool(location) == bool(subscriber) or bool(subscriber) != bool(network):
        raise click.UsageError("give INDEX_URL or DIR, or else --subscriber and --network")
    settings = common.load_settings(
        config, registry_url=registry, allow_private_hosts=allow_private_hosts or None
    )
    keys = dict(map(_read_key, public_keys))
    if location:
        report = _check_location(location, settings, keys)
    else:
        assert subscriber and network
        checker = Checker(settings, partial(_given_key, keys))
        checker.subscriber(subscriber, network)
        report = checker.report
    if as_json:
        common.print_json(_as_json(report))
    else:
        _print(report)
    sys.exit(0 if report.passed else 1)


def _check_location(location: str, settings: Settings, keys: dict[str, PublicKey]) -> Report:
    if os.path.isdir(location):  # noqa: PTH112 (Path.is_dir raises if a URL is too long for a name)
        return _check_folder(Path(location), settings, keys)
    if _is_file(location) and location.lower().endswith(SUFFIXES):
        return _check_unsigned(Path(location), settings)
    if zipfile.is_zipfile(location):
        with unzipped(Path(location)) as folder:
            return _check_folder(folder, settings, keys)
    if ":" not in location:
        raise click.UsageError(
            f"{printable(location)} is neither a folder nor a URL that starts with https://"
        )
    checker = Checker(settings, partial(_given_key, keys))
    checker.index(location)
    return checker.report


def _check_unsigned(path: Path, settings: Settings) -> Report:
    try:
        document = read_source(path, path.stem, "seller", "seller")
    except Fault as fault:
        return Report(findings=[("", fault)])
    if isinstance(document, dict) and document.keys() & {"nodeId", "signature"}:
        raise click.UsageError(
            f"{path} is one of a publisher's signed files; give the folder that holds the index"
        )
    return unsigned(document, "seller", settings)[1]


def _check_folder(folder: Path, settings: Settings, keys: dict[str, PublicKey]) -> Report:
    upload = Upload(folder, settings)
    if os.path.lexists(folder / LISTING) and not upload.is_index(LISTING):
        return _check_proofs(folder, settings, keys)
    try:
        indexes = upload.find_indexes()
    except Fault as fault:
        return Report(findings=[("", fault)])
    checker = Checker(settings, partial(_given_key, keys), upload)
    for name in indexes:
        checker.index(name)
    checker.report.findings += [("", each) for each in sorted(upload.warnings, key=lambda each: each.url)]
    return checker.report


def _check_proofs(folder: Path, settings: Settings, keys: dict[str, PublicKey]) -> Report:
    """Checks an export's proofs. If any key is given, no record in the folder is trusted: it may be forged."""

    def only_given(node_id: str, key_id: str, key_record: bytes) -> PublicKey:
        key = _given_key(keys, key_id)
        if key is None:
            raise Fault("bad_proof", f"it is signed with {key_id}, for which no --public-key was given")
        return key

    key_source = only_given if keys else key_in_record
    return ProofChecker(UntrustedFolder(folder), key_source, settings.max_decompressed_bytes).check()


def _given_key(keys: dict[str, PublicKey], key_id: str) -> PublicKey | None:
    return keys.get(key_id) or keys.get(_ANY_KEY_ID)


def _read_key(typed: str) -> tuple[str, PublicKey]:
    """Reads `KEY` or `KEY_ID=KEY`. Base64 ends in `=` too, so the whole text is first tried as a key."""
    key_id, _, rest = typed.partition("=")
    for name, text in ((_ANY_KEY_ID, typed), (key_id, rest)):
        try:
            return name, PublicKey(decode_public_key(read_saved(text, MIB) if _is_file(text) else text))
        except Fault:
            continue
    raise ConfigError(
        ["--public-key: expected an Ed25519 public key as base64 or PEM, or a file that holds one"]
    )


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:  # a key can be too long for a name
        return False


def _finding_as_json(catalog_id: str, fault: Fault) -> dict[str, str]:
    return {
        "catalogId": catalog_id,
        "url": fault.shown_url,
        "code": fault.code,
        "message": fault.message,
        "expected": fault.expected,
        "found": fault.found,
        "detail": fault.detail,
        "fix": fault.fix,
    }


def _as_json(report: Report) -> dict[str, object]:
    return {
        "ok": report.passed,
        "indexes": report.indexes,
        "entries": report.entries,
        "files": report.files,
        "faults": [_finding_as_json(catalog_id, fault) for catalog_id, fault in report.faults],
        "warnings": [_finding_as_json(catalog_id, fault) for catalog_id, fault in report.warnings],
        "versions": [
            {
                "nodeId": each.node_id,
                "catalogId": each.catalog_id,
                "entryVersion": each.entry_version,
                "version": each.version,
                "retired": each.version is None,
                "keyIds": sorted(each.key_ids),
            }
            for each in report.seen
        ],
        "proved": [
            {
                "nodeId": each.node_id,
                "catalogId": each.catalog_id,
                "entryVersion": each.entry_version,
                "version": each.version,
                "file": each.file,
            }
            for each in report.proved
        ],
        "notProved": _NOT_PROVED if report.proved else None,
        "trustedKeys": [
            {"nodeId": key.node_id, "keyId": key.key_id, "publicKey": key.public_key}
            for key in sorted(report.keys)
        ],
    }


def _print(report: Report) -> None:
    for catalog_id, fault in report.findings:
        print_finding(catalog_id, fault)
    if any(fault.code == "forbidden_address" for _, fault in report.findings):
        common.say("To check files on your own machine or network, add --allow-private-hosts.")
    if report.passed:
        _print_versions(report)
    _print_proofs(report)
    checked = f"{common.counted(report.entries, 'catalog')} and {common.counted(report.files, 'file')}"
    found = (
        f"{common.counted(len(report.faults), 'fault')}, {common.counted(len(report.warnings), 'warning')}"
    )
    common.say(f"Checked {checked}: {found}.")


def print_finding(catalog_id: str, fault: Fault) -> None:
    label = "FAULT" if fails_a_check(fault) else "warning"
    where = f" in {catalog_id}" if catalog_id else ""
    common.say(f"{label} {fault.code}{where}: {fault.message}")
    facts = {
        "url": fault.shown_url,
        "expected": fault.expected,
        "found": fault.found,
        "detail": fault.detail,
        "fix": fault.fix,
    }
    for name, value in facts.items():
        if value:
            common.say(f"    {name}: {value}")


def _print_versions(report: Report) -> None:
    for each in report.seen:
        content = "retired" if each.version is None else f"version {each.version}"
        keys = " and ".join(sorted(each.key_ids))
        common.say(f"{each.catalog_id}: entryVersion {each.entry_version}, {content}, signed with {keys}")


def _print_proofs(report: Report) -> None:
    for each in report.proved:
        versions = f"entryVersion {each.entry_version}, version {each.version}"
        common.say(f"{each.file} is {each.catalog_id} as {each.node_id} signed it ({versions}).")
    if report.proved:
        common.say(f"{_NOT_PROVED}.")
    if report.keys:
        common.say("These keys were trusted. Compare them with the registry:")
    for key in sorted(report.keys):
        common.say(f"    {key.node_id}  {key.key_id}  {key.public_key}")
