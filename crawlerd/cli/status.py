"""`crawlerd status`: from the database for an operator, or over HTTP for a publisher."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

from crawlerd.catalog import feedback as feedback_store
from crawlerd.catalog import selection
from crawlerd.catalog.admin import status as status_store
from crawlerd.catalog.audit.findings import AuditResult
from crawlerd.catalog.push.delivery import STATES
from crawlerd.catalog.selection import Selection
from crawlerd.cli import common, selecting
from crawlerd.config.settings import MIB
from crawlerd.db.sql import Queryable
from crawlerd.errors import CrawlerdError
from crawlerd.saved_files import read_saved

_FEEDBACK_SHOWN = 200
_CAUSES_SHOWN = 10
_JOB_STATES = ("queued", "parked", "abandoned")
_STATES = (*STATES, *_JOB_STATES, "refused", "waiting", "stale", "differs")
_OBSTACLE_OF_CODE = {"awaits_approval": "waiting", "discovery_differs": "differs", "not_stored": "differs"}
_DETAILS = ("message", "url", "expected", "found", "fix")


@click.command(
    epilog=common.example(
        "crawlerd status --config crawlerd.yaml --failing",
        "crawlerd status --config crawlerd.yaml --node mill.example --feedback",
        "crawlerd status --url https://crawler.example/crawl --node mill.example --key-id key-1 --key-file key",
    )
)
@common.config_option
@selecting.options()
@click.option("--failing", is_flag=True, help="List only what is wrong, and exit 1 if anything is.")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(_STATES),
    help="Only catalogs in this state. May repeat.",
)
@click.option("--feedback", is_flag=True, help="Show the publisher's refusals and warnings. Needs --node.")
@click.option("--warnings", is_flag=True, help="List every seller's unresolved warnings.")
@click.option("--lag", is_flag=True, help="List the sellers by how long their edits take to reach Discovery.")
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
    chosen: Selection | None,
    failing: bool,
    states: tuple[str, ...],
    feedback: bool,
    warnings: bool,
    lag: bool,
    url: str | None,
    key_id: str | None,
    key_file: str | None,
    as_json: bool,
) -> None:
    """Show whether buyers see each catalog, and if not, why."""
    chosen = chosen or Selection()
    views = [given for given in (failing, states, feedback, warnings, lag) if given]
    if len(views) > 1:
        raise click.UsageError("give only one of --failing, --state, --feedback, --warnings and --lag")
    _check_url_options(url, chosen, key_id, key_file, failing=failing or warnings or lag, feedback=feedback)
    settings = common.load_settings(config)
    if url:
        from crawlerd.cli.status_url import ask_each  # Only --url needs an HTTP client.

        key = (key_id, read_saved(key_file, MIB)) if key_id and key_file else None
        replies = ask_each(settings, url, "feedback" if feedback else "status", chosen, key, _FEEDBACK_SHOWN)
        if feedback:
            _show_feedback(replies, as_json=as_json)
        else:
            _show_remote_catalogs(replies, states, as_json=as_json)
        return
    with common.open_database(settings, "read") as database:
        if feedback:
            _show_feedback(_stored_feedback(database, chosen), as_json=as_json)
            _say_misses(database, chosen)
        elif warnings:
            _show_feedback([{"items": feedback_store.warnings(database, chosen)}], as_json=as_json)
        elif lag:
            _show_lags(status_store.lags(database, chosen), as_json=as_json)
        elif failing:
            _show_failures(database, chosen, as_json=as_json)
        else:
            _show_catalogs(database, chosen, states, as_json=as_json)


def _check_url_options(
    url: str | None,
    chosen: Selection,
    key_id: str | None,
    key_file: str | None,
    *,
    failing: bool,
    feedback: bool,
) -> None:
    if failing and url:
        raise click.UsageError(
            "--failing, --warnings and --lag need the database, so they do not go with --url"
        )
    if (feedback or url) and not chosen.nodes:
        raise click.UsageError("--feedback and --url need --node")
    if bool(key_id) != bool(key_file) or (key_file and not url):
        raise click.UsageError("--key-id and --key-file go together, with --url")
    if url and chosen.providers:
        raise click.UsageError("--provider needs the database, so it does not go with --url")


def _show_remote_catalogs(replies: list[Any], states: tuple[str, ...], *, as_json: bool) -> None:
    items = _in_states([item for reply in replies for item in reply], states)
    if as_json:
        common.print_json(items)
    else:
        _print_catalogs(items, [])


def _show_failures(db: Queryable, chosen: Selection, *, as_json: bool) -> None:
    failures = status_store.failures(db, chosen=chosen)
    # A misspelt id must not be reported as healthy.
    if not failures and (misses := selection.misses(db, chosen)):
        raise CrawlerdError("\n".join(misses))
    if as_json:
        common.print_json(
            [
                {
                    "kind": each.kind,
                    "nodeId": each.node_id,
                    "name": each.name,
                    "code": each.code,
                    "error": each.error,
                }
                for each in failures
            ]
        )
    elif failures:
        for each in failures:
            common.say(f"{each.title}: {each.error}")
    else:
        common.say("Nothing is failing.")
    if failures:
        raise SystemExit(1)


def _show_lags(lags: list[status_store.Lag], *, as_json: bool) -> None:
    if as_json:
        common.print_json(
            [
                dict(zip(("nodeId", "edits", "medianSeconds", "worstSeconds"), each, strict=True))
                for each in lags
            ]
        )
        return
    common.say("  WORST   MEDIAN  EDITS  SELLER" if lags else "No edit has been delivered yet.")
    for each in lags:
        common.say(f"{each.worst:5.1f} s  {each.median:5.1f} s  {each.edits:5}  {each.node_id}")


def _in_states(items: list[dict[str, Any]], states: tuple[str, ...]) -> list[dict[str, Any]]:
    """Keeps the items in any of the states. A parked catalog that is on sale counts as parked and as live."""
    if not states:
        return items
    return [item for item in items if _state(item) in states or _obstacle(item) in states]


def _show_catalogs(db: Queryable, chosen: Selection, states: tuple[str, ...], *, as_json: bool) -> None:
    items = status_store.for_operator(db, chosen)
    others = _other_failures(db, chosen)
    _require_catalogs(db, chosen, items, others)
    items = _in_states(items, states)
    if as_json:
        common.print_json(items)
    elif chosen.catalogs:
        _print_catalogs(items, [])
        if notes := [note for page in _feedback_on(db, items) for note in page["items"]]:
            common.say("What its publisher is told:")
            _print_feedback(notes)
    elif states:
        _print_catalogs(items, [])
    else:
        _print_catalogs(items, others)
    _say_misses(db, chosen)
    common.say_takedowns_wait(status_store.takedowns_waiting(db), err=as_json)


def _other_failures(db: Queryable, chosen: Selection) -> list[status_store.Failure]:
    """The chosen nodes' failures that belong to no catalog, such as those of an index or a network."""
    others = [each for each in status_store.failures(db) if not each.row_id]
    if not chosen.nodes:
        return others
    return [each for each in others if each.node_id in ("", *chosen.nodes)]


def _require_catalogs(
    db: Queryable, chosen: Selection, items: list[dict[str, Any]], others: list[status_store.Failure]
) -> None:
    """Raises if a catalog that was named is unknown, and gives the failures that may be the cause."""
    found = {item["catalogId"] for item in items}
    absent = [name for name in chosen.catalogs if name not in found]
    if absent:
        headline = f"catalog not found: {', '.join(absent)} is in no index that has been read."
        causes = [f"{each.title}: {each.error}" for each in others[:_CAUSES_SHOWN]]
        raise CrawlerdError("\n".join([headline, *selection.misses(db, chosen), *causes]))


def _say_misses(db: Queryable, chosen: Selection) -> None:
    for message in selection.misses(db, chosen):
        common.say(f"crawlerd: {message}", err=True)


def _feedback_on(db: Queryable, items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        feedback_store.page(db, each["nodeId"], each["catalogId"], None, _FEEDBACK_SHOWN) for each in items
    ]


def _stored_feedback(db: Queryable, chosen: Selection) -> list[dict[str, Any]]:
    if chosen.providers:
        return _feedback_on(db, status_store.for_operator(db, chosen))
    return [
        feedback_store.page(db, node, catalog or None, None, _FEEDBACK_SHOWN)
        for node in chosen.nodes
        for catalog in chosen.catalogs or ("",)
    ]


def _show_feedback(pages: list[dict[str, Any]], *, as_json: bool) -> None:
    """Joins pages of feedback and prints them. The cursor is kept only if there is a single page."""
    joined = pages[0] if len(pages) == 1 else {"items": [item for page in pages for item in page["items"]]}
    if as_json:
        common.print_json(joined)
    else:
        _print_feedback(joined["items"])


def _print_catalogs(items: list[dict[str, Any]], others: list[status_store.Failure]) -> None:
    names = [status_store.with_node(item["catalogId"], item.get("nodeId", "")) for item in items]
    reasons = [_reason(item) for item in items]
    keys_of = defaultdict[str | None, set[str]](
        set
    )  # In a list, keys matter only while a publisher uses several.
    for item in items:
        keys_of[item.get("nodeId")].update(item.get("keyIds", ()))
    name_width = min(60, max(map(len, [*names, "CATALOG"])))
    reason_width = max(map(len, [*reasons, "REASON"]))
    if items:
        common.say(f"{'CATALOG':{name_width}}  STATE      {'REASON':{reason_width}}  VERSION  UPDATED")
    for item, name, reason in zip(items, names, reasons, strict=True):
        common.say(
            f"{name:{name_width}}  {_state(item):9}  {reason:{reason_width}}"
            f"  {item['entryVersion']:7}  {item.get('updatedAt', '')}"
        )
        for remark in _remarks(item, with_keys=len(items) == 1 or len(keys_of[item.get("nodeId")]) > 1):
            common.say(f"    {remark}")
    if not items:
        common.say("No catalogs.")
    for failure in others:
        common.say(f"{failure.title}: {failure.error}")


def _remarks(item: dict[str, Any], *, with_keys: bool) -> Iterator[str]:
    if "lastError" in item:
        yield item["lastError"]
    if with_keys and "keyIds" in item:
        yield f"signed with: {', '.join(item['keyIds'])}"
    if job_state := _job_state(item):
        yield f"sync: {job_state}"
    if "indexError" in item:
        yield f"index: {item['indexError']}"
        yield f"last successful poll: {item.get('indexLastSucceededAt', 'never')}"
    if "behindSince" in item:
        yield f"behind since {item['behindSince']}; newest version seen: {item.get('seenEntryVersion', 'unknown')}"
    if "auditResult" in item:
        yield f"audit: {AuditResult(item['auditResult']).label}, at {item['auditedAt']}"
    if "heldBack" in item:
        yield f"held back: {item['heldBack']}"


def _state(item: dict[str, Any]) -> str:
    """What Discovery holds. A reply to --url has no `state`, so it shows only whether a sync ever succeeded."""
    if "state" in item:
        return str(item["state"])
    if item.get("retired"):
        return "retired"
    return "synced" if item.get("everSynced") else "new"


def _reason(item: dict[str, Any]) -> str:
    return str(item.get("reason") or item.get("lastError") or item.get("indexError", "")).partition(":")[0]


def _job_state(item: dict[str, Any]) -> str | None:
    return next((state for state in _JOB_STATES if item.get(state)), None)


def _obstacle(item: dict[str, Any]) -> str | None:
    """The value of --state, other than the catalog's own state, that selects the item."""
    if job_state := _job_state(item):
        return job_state
    if item.get("retired"):
        return None
    if "lastError" in item:
        return _OBSTACLE_OF_CODE.get(str(item["lastError"]).partition(":")[0], "refused")
    return "stale" if "indexError" in item else None


def _print_feedback(items: list[dict[str, Any]]) -> None:
    for item in items:
        repeats = f" ({item['count']} times)" if item["count"] > 1 else ""
        resolved = f", resolved at {item['resolvedAt']}" if "resolvedAt" in item else ""
        name = status_store.with_node(item["catalogId"], item.get("nodeId", ""))
        common.say(f"{item['time']}  {item['code']}  {name}{repeats}{resolved}")
        for name in _DETAILS:
            if item[name]:
                common.say(f"    {name}: {item[name]}")
    if not items:
        common.say("No feedback.")
