"""The commands that run the worker pool."""

import sys
import time
from collections import Counter

import click

from crawlerd.catalog.push.discovery import signer_of
from crawlerd.cli import common
from crawlerd.cli.progress import progress_bar
from crawlerd.config.settings import Settings
from crawlerd.net.sockets import tls_context

from . import one_pass

_FAILURES_SHOWN = 200


def check_files(settings: Settings) -> None:
    """Finds a bad key or CA file before any child process does."""
    signer_of(settings)
    if settings.ca_file:
        tls_context(settings.ca_file)


@click.command(epilog=common.example("crawlerd serve --config /etc/crawlerd/crawlerd.yaml"))
@common.config_option
@common.workers_option
@click.option(
    "--roles", metavar="LIST", help="worker, web or both (the default). A worker still serves probes."
)
def serve(config: str | None, workers: int | None, roles: str | None) -> None:
    """Run the daemon: catalog sync, web crawling and the HTTP API."""
    from crawlerd.site.config import config_from

    from . import daemon

    settings = common.load_settings(config, daemon=True, workers=workers, roles=roles)
    check_files(settings)
    config_from(settings)
    with daemon.listen(settings) as listener, common.open_database(settings) as database:
        daemon.serve(common.with_stored_retentions(settings, database), database, listener)


@click.command(epilog=common.example("crawlerd sync --config crawlerd.yaml --json"))
@common.config_option
@common.workers_option
@click.option(
    "--dry-run", is_flag=True, help="List the pushes and wipes that would happen, and change nothing."
)
@common.json_option
def sync(config: str | None, workers: int | None, dry_run: bool, as_json: bool) -> None:
    """Sync every catalog once, then exit. Exits 1 if any is not in order."""
    started = time.monotonic()
    settings = common.load_settings(config, catalogs=True, workers=workers)
    check_files(settings)
    with common.open_database(settings, "as it is" if dry_run else "write") as database:
        common.quieten(settings)
        if dry_run:
            summary = one_pass.dry_run(settings, database)
        else:
            with progress_bar("Syncing") as bar:
                summary = one_pass.sync_once(
                    settings, database, bar and (lambda done, left: bar(done, done + left, ""))
                )
    seconds = time.monotonic() - started
    if as_json:
        common.print_json(_summary_json(summary, seconds))
    else:
        _print_summary(summary, seconds)
    sys.exit(1 if summary.failures or summary.takedowns_waiting else 0)


def _summary_json(summary: one_pass.Summary, seconds: float) -> dict[str, object]:
    failures = [
        {"kind": each.kind, "nodeId": each.node_id, "name": each.name, "code": each.code, "error": each.error}
        for each in summary.failures
    ]
    result: dict[str, object] = {
        "pushed": summary.outcomes.get("pushed", 0),
        "wiped": summary.outcomes.get("wiped", 0),
        "failed": len(failures),
        "catalogs": summary.states,
        "takedownsWaiting": summary.takedowns_waiting,
        "failures": failures,
        "seconds": round(seconds, 3),
    }
    if summary.unsent is not None:
        result |= {"dryRun": True, "requests": summary.unsent}
    return result


def _print_summary(summary: one_pass.Summary, seconds: float) -> None:
    if summary.unsent is not None:
        for request in summary.unsent:
            facts = f"{request['updateMode']}, {request['resources']} resources, {request['bytes']} bytes"
            if not request["isActive"]:
                facts += ", inactive"
            common.say(f"would {request['action']} {request['catalogId']} ({facts})")
        common.say("This was a dry run: nothing was sent or stored. A real one would end with:")
    pushed, wiped = summary.outcomes.get("pushed", 0), summary.outcomes.get("wiped", 0)
    states = ", ".join(f"{count} {state}" for state, count in sorted(summary.states.items())) or "none"
    common.say(
        f"{pushed} pushed, {wiped} wiped, {len(summary.failures)} failed in {seconds:.1f} s. Catalogs: {states}."
    )
    for each in summary.failures[:_FAILURES_SHOWN]:
        common.say(f"  {each.title}: {each.error}")
    for code, count in Counter(each.code for each in summary.failures[_FAILURES_SHOWN:]).items():
        common.say(f"  and {count} more with {code}; --json lists them all")
    common.say_takedowns_wait(summary.takedowns_waiting)
