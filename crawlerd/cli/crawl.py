"""`crawlerd crawl`."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import click

from crawlerd.cli import common, crawl_flags
from crawlerd.cli.crawl_flags import Typed
from crawlerd.cli.crawl_report import summarise, watcher
from crawlerd.config.settings import MIB, Settings
from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.site.config import config_from
from crawlerd.site.crawler import Crawl, Crawler
from crawlerd.site.export import Write, Writer, is_warc
from crawlerd.site.option_kinds import with_scheme
from crawlerd.site.options import BY_NAME, OPTIONS, Chosen, apply, whole_site_defaults
from crawlerd.site.output_file import is_stdout
from crawlerd.site.plan import CrawlOptions, Plan
from crawlerd.site.result import Result
from crawlerd.site.rules.content import main_content
from crawlerd.site.store import ForgetfulStore
from crawlerd.text import printable, read_saved, without_credentials

if TYPE_CHECKING:
    from crawlerd.db.database import Database


@click.command(
    epilog=common.example(
        "crawlerd crawl example.org --max-pages 100 --output pages.jsonl",
        "crawlerd crawl https://example.org/docs/ --scope prefix --durable --output docs.warc.gz",
    )
)
@click.argument("urls", metavar="[URL]...", nargs=-1)
@click.option("--seeds-file", metavar="FILE", type=click.Path(), help="More URLs, one on each line.")
@crawl_flags.flags(OPTIONS)
@click.option("--output", "-o", metavar="FILE", help="JSON Lines, or WARC for FILE.warc.gz; - for stdout.")
@click.option(
    "--durable", is_flag=True, help="Keep the run in the database, so that it can be resumed and recrawled."
)
@click.option(
    "--resume", metavar="RUN_ID", help="Go on with a durable run. The output is written again, whole."
)
@common.config_option
@common.workers_option
@common.json_option
def crawl(
    urls: tuple[str, ...],
    seeds_file: str | None,
    output: str | None,
    durable: bool,
    resume: str | None,
    config: str | None,
    workers: int | None,
    as_json: bool,
    **typed: Typed,
) -> None:
    """Crawl web sites politely, following links. Exits 1 if nothing was fetched or the crawl was stopped."""
    settings = common.load_settings(config, workers=workers)
    chosen = crawl_flags.parse(typed)
    if urls or seeds_file:
        chosen["seeds"] = _seeds(urls, seeds_file)
    if output and is_stdout(output):
        output = "-"
    _check_content(chosen, output)
    if resume:
        result = _resume(resume, chosen, settings, output)
    else:
        plan = _plan(chosen, settings, output)
        is_durable = any((durable, config, plan.options.name))
        result = _start_durable(plan, settings, output) if is_durable else _in_memory(plan, output)
    summarise(
        result, {"output": output, "as_json": as_json, "config": config, "content": chosen.get("content")}
    )
    sys.exit(0 if _went_well(result) else 1)


def _has_pages(result: Result) -> bool:
    return result.fetched + result.not_modified > 0


def _went_well(result: Result) -> bool:
    return _has_pages(result) and result.stopped_by not in ("", "cancelled", "repeated_fetch_failures")


def _seeds(urls: Sequence[str], seeds_file: str | None) -> list[str]:
    seeds = [with_scheme(url) for url in urls]
    if seeds_file:
        for line in read_saved(seeds_file, 32 * MIB).splitlines():
            url = line.strip().strip('"')
            if url and not url.startswith("#"):
                seeds.append(with_scheme(url))
    if any(without_credentials(url) != url for url in seeds):
        common.log.warning("a name and password in a URL are not sent; use --header 'Authorization: Basic …'")
    return seeds


def _check_content(chosen: Chosen, output: str | None) -> None:
    if "content" not in chosen:
        return
    if not output and "name" not in chosen:
        raise click.UsageError("--content needs --output or --name")
    main_content(str(chosen["content"]))  # fails now if the extra is missing


def _plan(chosen: Chosen, settings: Settings, output: str | None) -> Plan:
    options, config = apply({**whole_site_defaults(), **chosen}, CrawlOptions(), config_from(settings))
    if not options.seeds and not options.sitemaps:
        raise click.UsageError("give a URL, --seeds-file or --sitemap")
    return Plan(options, config, needs_body=bool(output))


def _written(output: str | None, content: str, work: Callable[[Write | None], Result]) -> Result:
    """Does the work with the output open. A crawl that got no page leaves the file alone."""
    if not output:
        return work(None)
    with Writer(output, content=content) as writer:
        result = work(writer.write)
        if not _has_pages(result):
            writer.discard()
            common.say("No page was fetched, so the output was not written.", err=True)
    if writer.without_body:
        raise CrawlerdError(
            f"{output} lacks the bodies of {common.counted(writer.without_body, 'page')},"
            " which are no longer stored (see webRetention)"
        )
    return result


def _in_memory(plan: Plan, output: str | None) -> Result:
    return _written(output, plan.options.content, lambda write: _work_here(plan, write))


def _work_here(plan: Plan, write: Write | None) -> Result:
    shown_at = 0.0

    def tick() -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at > 0.1:
            shown_at = time.monotonic()
            watch(run.result)

    run = Crawl(Crawler(plan.config, store=ForgetfulStore()), plan)
    run._tick = tick
    with _watching() as watch, suppress(KeyboardInterrupt), run:
        for document in run:
            if write:
                write(document)
    return run.result


def _start_durable(plan: Plan, settings: Settings, output: str | None) -> Result:
    from crawlerd.site.durable import runs

    # The run starts once the output is open, so that a bad path leaves no run behind.
    def work(write: Write | None) -> Result:
        with database.direct() as session:
            session.transact(lambda db: runs.start(db, plan))
        common.log.info("run %s", plan.run_id)
        return _work_on_the_pool(settings, database, plan.run_id, write)

    with common.open_database(settings) as database:
        return _written(output, plan.options.content, work)


def _resume(run_id: str, chosen: Chosen, settings: Settings, output: str | None) -> Result:
    if not all(BY_NAME[name].shapes_output for name in chosen):
        raise click.UsageError("--resume goes on with the run's own URLs and options; give it no others")
    with common.open_database(settings) as database:
        plan = _resumable(database, run_id, settings, output)
        options, _ = apply(chosen, plan.options, plan.config)
        content = options.content
        if output and is_warc(output) and "content" not in chosen:
            content = ""
        return _written(output, content, lambda write: _work_on_the_pool(settings, database, run_id, write))


def _resumable(database: "Database", run_id: str, settings: Settings, output: str | None) -> Plan:
    from crawlerd.site.durable import runs
    from crawlerd.site.durable.whole_run import BodiesGone

    with database.direct() as session:
        run = runs.read(session, run_id)
        if run is None or run.kind != "crawl":
            shown = printable(run_id, 100)
            raise ConfigError([f"there is no run {shown} in this database; runs are kept for historySeconds"])
        if run.state == "finished":
            common.log.warning("this run has ended (%s), so it is only written out again", run.stopped_by)
        if output and (lost := runs.without_bodies(session, run_id)):
            if Path(output).is_file():
                raise CrawlerdError(
                    f"{BodiesGone(lost)}, so {output} is left as it is. Give another --output for the rest."
                )
            common.log.warning("%s, and will be missing from the output", BodiesGone(lost))
        plan = runs.plan_of(session, run_id, config_from(settings))
    assert plan is not None
    return plan


def _work_on_the_pool(settings: Settings, database: "Database", run_id: str, write: Write | None) -> Result:
    from crawlerd.site.durable import runs

    with database.direct() as session:
        others = sorted(runs.depths(session).keys() - {run_id})
    if others:
        common.log.warning(
            "these workers also go on with the database's other running runs: %s", " ".join(others[:5])
        )
    common.quieten(settings)
    # Loaded by name because workers is a separate package to the type checker.
    one_crawl = import_module("crawlerd.workers.one_crawl")
    with _watching() as watch:
        result: Result = one_crawl.work(settings, database, run_id, write, watch)
    return result


@contextmanager
def _watching() -> Iterator[Callable[[Result], None]]:
    with ExitStack() as stack:
        yield watcher(stack)
