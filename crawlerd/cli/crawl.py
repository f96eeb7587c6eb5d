"""`crawlerd crawl`."""

import re
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

import click

from crawlerd.cli import common
from crawlerd.cli.crawl_report import summarise, watcher
from crawlerd.config import values
from crawlerd.config.settings import MIB, Settings
from crawlerd.db.sql import Queryable
from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.site import export
from crawlerd.site.config import Budget, Depth, config_from
from crawlerd.site.crawler import Crawl, Crawler, whole_site, with_scheme
from crawlerd.site.credentials import read_cookies
from crawlerd.site.export import Write
from crawlerd.site.plan import Plan, Scope
from crawlerd.site.result import Result
from crawlerd.site.rules.content import main_content
from crawlerd.site.store import ForgetfulStore
from crawlerd.text import printable, read_saved, without_credentials

_LIMIT = click.IntRange(-1, 2**62)
_FOR_A_RESUME = ("config", "workers", "output", "content", "resume", "durable", "as_json")


def _seconds(text: str) -> float:
    try:
        return float(text) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text) else values.duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _depth(text: str) -> Depth | int:
    try:
        return int(text) if re.fullmatch("[0-9]{1,9}", text) else Depth.parse(text)
    except ValueError:
        raise click.BadParameter("expected a number of hops, or screen, standard or deep") from None


@click.command(
    epilog=common.example(
        "crawlerd crawl example.org --max-pages 100 --output pages.jsonl",
        "crawlerd crawl https://example.org/docs/ --scope prefix --durable --output docs.warc.gz",
    )
)
@click.argument("urls", metavar="[URL]...", nargs=-1)
@click.option("--seeds-file", metavar="FILE", type=click.Path(), help="More URLs, one on each line.")
@click.option(
    "--sitemap", "sitemaps", metavar="URL", multiple=True, help="A sitemap whose entries are seeds too."
)
@click.option("--no-robots-sitemaps", is_flag=True, help="Do not read the sitemaps that robots.txt names.")
@click.option(
    "--depth", type=_depth, metavar="D", help="Link hops, or screen, standard, deep (0, 2, 4). Default: any."
)
@click.option(
    "--scope",
    type=click.Choice(get_args(Scope), case_sensitive=False),
    default="site",
    help="Where links may lead. Default: site.",
)
@click.option("--include", metavar="REGEX", multiple=True, help="Follow only links that match.")
@click.option("--exclude", metavar="REGEX", multiple=True, help="Follow no links that match.")
@click.option("--max-pages", type=_LIMIT, default=0, metavar="N", help="Default: 500; -1 for no limit.")
@click.option(
    "--max-bytes", type=_LIMIT, default=0, metavar="N", help="Stop after this many bytes of bodies."
)
@click.option("--max-duration", type=_seconds, metavar="TIME", help="Stop after, say, 90s or 1h30m.")
@click.option("--max-host-pages", type=_LIMIT, default=0, metavar="N", help="Pages for each host.")
@click.option(
    "--max-host-errors", type=_LIMIT, default=0, metavar="N", help="Leave a host after N failures in a row."
)
@click.option(
    "--max-links",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="Links taken from one page. Default: 500.",
)
@click.option("--delay", type=_seconds, metavar="TIME", help="Between requests to one site. Default: 250ms.")
@click.option(
    "--concurrency", type=click.IntRange(1, 1024), metavar="N", help="Requests in flight. Default: 10."
)
@click.option(
    "--user-agent", metavar="TEXT", help="The part before / is the name that robots.txt is read for."
)
@click.option(
    "--header", "-H", "headers", metavar="'NAME: VALUE'", multiple=True, help="For the seeds' origins only."
)
@click.option(
    "--cookies", metavar="FILE", type=click.Path(), help="A cookies.txt file, for the seeds' origins only."
)
@click.option("--skip-noindex", is_flag=True, help="Leave out pages marked noindex or noai.")
@click.option("--allow-private-hosts", is_flag=True, help="Allow loopback and private addresses.")
@click.option("--output", "-o", metavar="FILE", help="JSON Lines, or WARC for FILE.warc.gz; - for stdout.")
@click.option(
    "--content", type=click.Choice(["markdown", "text"]), help="Add each page's main content to the output."
)
@click.option(
    "--durable", is_flag=True, help="Keep the run in the database, so that it can be resumed and recrawled."
)
@click.option(
    "--resume", metavar="RUN_ID", help="Go on with a durable run. The output is written again, whole."
)
@common.config_option
@common.workers_option
@common.json_option
def crawl(**given: Any) -> None:
    """Crawl web sites politely, following links. Exits 1 if nothing was fetched or the crawl was stopped."""
    settings = common.load_settings(given["config"], workers=given["workers"])
    if given["content"] and not given["output"]:
        raise click.UsageError("--content needs --output")
    plan = None if given["resume"] else _plan(given, settings)
    if given["resume"] and any(map(_was_typed, given.keys() - _FOR_A_RESUME)):
        raise click.UsageError("--resume goes on with the run's own URLs and options; give it no others")
    content = main_content(given["content"]) if given["content"] else None
    output = export.writer(given["output"], content) if given["output"] else nullcontext()
    with ExitStack() as stack:
        if plan and not (given["durable"] or given["config"]):
            result = _in_memory(plan, stack.enter_context(output), watcher(stack))
        else:
            result = _on_the_pool(plan, given, settings, stack, output)
    summarise(result, given)
    delivered = result.fetched + result.not_modified
    sys.exit(0 if delivered and result.stopped_by not in ("", "cancelled", "repeated_fetch_failures") else 1)


def _was_typed(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE


def _plan(given: dict[str, Any], settings: Settings) -> Plan:
    lines = read_saved(given["seeds_file"], 32 * MIB).splitlines() if given["seeds_file"] else []
    listed = [url for line in lines if (url := line.strip().strip('"')) and not url.startswith("#")]
    if not (given["urls"] or listed or given["sitemaps"]):
        raise click.UsageError("give a URL, --seeds-file or --sitemap")
    if any(without_credentials(url) != url for url in map(with_scheme, (*given["urls"], *listed))):
        common.log.warning("a name and password in a URL are not sent; use --header 'Authorization: Basic …'")
    if any(":" not in header for header in given["headers"]):
        raise ConfigError(["--header: expected 'Name: value'"])
    limits = {name: given[f"max_{name}"] for name in ("pages", "bytes", "host_pages")}
    options = whole_site(
        [*given["urls"], *listed],
        given["depth"],
        Budget(**limits, duration=given["max_duration"] or -1, errors=given["max_host_errors"]),
        sitemaps=[with_scheme(each) for each in given["sitemaps"]],
        robots_sitemaps=not given["no_robots_sitemaps"],
        headers={
            name.strip(): value.strip()
            for name, _, value in (each.partition(":") for each in given["headers"])
        },
        cookies=read_cookies(given["cookies"]) if given["cookies"] else (),
        **{name: given[name] for name in ("scope", "include", "exclude")},
    )
    chosen = {name: given[name] for name in ("concurrency", "user_agent", "max_links")} | {
        "per_host_delay": given["delay"]
    }
    chosen |= {name: True for name in ("skip_noindex", "allow_private_hosts") if given[name]}
    config = replace(
        config_from(settings), **{name: value for name, value in chosen.items() if value is not None}
    )
    return Plan(options, config, needs_body=bool(given["output"]))


def _in_memory(plan: Plan, write: Write | None, watch: Callable[[Result], None]) -> Result:
    shown_at = 0.0

    def tick() -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at > 0.1:
            shown_at = time.monotonic()
            watch(run.result)

    with suppress(KeyboardInterrupt), Crawl(Crawler(plan.config, store=ForgetfulStore()), plan) as run:
        run._tick = tick
        for document in run:
            if write:
                write(document)
    return run.result


def _on_the_pool(
    plan: Plan | None, given: dict[str, Any], settings: Settings, stack: ExitStack, output: Any
) -> Result:
    from crawlerd.site.durable import runs

    database, run_id = (
        stack.enter_context(common.open_database(settings)),
        plan.run_id if plan else given["resume"],
    )
    with database.direct() as session:
        if not plan:
            _check_resumable(session, run_id, given["output"])
        write = stack.enter_context(
            output
        )  # after that check and before the start, so that neither leaves a mess
        if plan:
            session.transact(lambda db: runs.start(db, plan))
            common.log.info("run %s", run_id)
        if others := sorted(runs.depths(session).keys() - {run_id}):
            common.log.warning(
                "these workers also go on with the database's other running runs: %s", " ".join(others[:5])
            )
    common.quieten(settings)
    # Loaded by name because workers is a separate package to the type checker.
    result: Result = import_module("crawlerd.workers.one_crawl").work(
        settings, database, run_id, write, watcher(stack)
    )
    return result


def _check_resumable(db: Queryable, run_id: str, output: str | None) -> None:
    from crawlerd.site.durable import runs

    if (run := runs.read(db, run_id)) is None or run.kind != "crawl":
        raise ConfigError(
            [f"there is no run {printable(run_id, 100)} in this database; runs are kept for historySeconds"]
        )
    if run.state == "finished":
        common.log.warning("this run has ended (%s), so it is only written out again", run.stopped_by)
    if output and (lost := runs.without_bodies(db, run_id)):
        problem = f"the bodies of {common.counted(lost, 'page')} of this run are no longer stored"
        if Path(output).is_file():
            raise CrawlerdError(
                f"{problem}, so {output} is left as it is. Give another --output for the rest."
            )
        common.log.warning("%s, and will be missing from the output", problem)
