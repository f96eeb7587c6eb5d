"""`crawlerd crawl`."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import click

from crawlerd import process
from crawlerd.cli import common, crawl_flags
from crawlerd.cli.crawl_flags import Typed
from crawlerd.cli.crawl_output import OUTPUT_HELP, Output
from crawlerd.cli.crawl_report import summarise, watching
from crawlerd.config.settings import MIB, Settings
from crawlerd.output_file import is_stdout
from crawlerd.saved_files import read_saved
from crawlerd.site.config import config_from
from crawlerd.site.local.crawler import Crawl, Crawler
from crawlerd.site.local.listing import listed_urls
from crawlerd.site.options.crawl_options import CrawlOptions, shape_of
from crawlerd.site.options.kinds import with_scheme
from crawlerd.site.options.plan import Plan
from crawlerd.site.options.table import OPTIONS, OUTPUT_OPTIONS, Chosen, apply, whole_site_defaults
from crawlerd.site.output.writer import Write, defaults_for, is_archive
from crawlerd.site.report.result import Result
from crawlerd.site.store import ForgetfulStore
from crawlerd.text import without_credentials


@click.command(
    epilog=common.example(
        "crawlerd crawl example.org --max-pages 100 --output pages.jsonl",
        "crawlerd crawl example.org --select article --output pages/",
        "crawlerd crawl https://example.org/docs/ --scope prefix --durable --output docs.warc.gz",
    )
)
@click.argument("urls", metavar="[URL]...", nargs=-1)
@click.option("--seeds-file", metavar="FILE", type=click.Path(), help="More URLs, one on each line.")
@crawl_flags.flags(OPTIONS)
@click.option("--output", "-o", metavar="PATH", help=OUTPUT_HELP)
@click.option(
    "--durable", is_flag=True, help="Keep the run in the database, so that it can be resumed and recrawled."
)
@click.option(
    "--resume",
    metavar="RUN_ID",
    help="Continue a durable run, perhaps with a larger budget. Writes the whole output again.",
)
@click.option(
    "--list", "only_list", is_flag=True, help="Print the URLs that the sitemaps name, and fetch no page."
)
@crawl_flags.only_changes_option
@common.config_option
@common.workers_option
@common.json_option
def crawl(
    urls: tuple[str, ...],
    seeds_file: str | None,
    output: str | None,
    durable: bool,
    resume: str | None,
    only_list: bool,
    only_changes: bool,
    config: str | None,
    workers: int | None,
    as_json: bool,
    **typed: Typed,
) -> None:
    """Crawl web sites politely, following links. Exits 1 if the crawl is empty or partial, or a link is broken."""
    settings = common.load_settings(config, workers=workers)
    chosen = crawl_flags.parse(typed)
    if chosen.get("cookies") == []:
        common.log.warning("the file of --cookies holds no cookie, so none is sent")
    if urls or seeds_file:
        chosen["seeds"] = _seeds(urls, seeds_file)
    target = Output("-" if output and is_stdout(output) else output, only_changes)
    if only_list:
        if output or durable or resume:
            raise click.UsageError(
                "--list prints to stdout, so it takes none of --output, --durable and --resume"
            )
        for url in listed_urls(_plan(chosen, settings, target)):
            click.echo(url)
        return
    if only_changes and "columns" in chosen:
        chosen.setdefault("fields", ["url", "change"])  # A removed page has nothing else to show.
    is_durable = any((durable, resume, config, "name" in chosen, "notify" in chosen))
    _check_output(chosen, target, is_durable=is_durable)
    if is_durable:
        from crawlerd.cli import crawl_durable  # Imported here because the database driver is slow to load.

        if resume:
            result = crawl_durable.resume(resume, chosen, settings, target)
        else:
            result = crawl_durable.start(_plan(chosen, settings, target), settings, target)
    else:
        plan = _plan(chosen, settings, target)
        if settings.pin_workers:
            process.pin_all_but_helpers()
        result = target.fill(plan.options, lambda write: _crawl_in_memory(plan, write))
    resume_flags = [*target.flags, *crawl_flags.as_arguments(typed, OUTPUT_OPTIONS)]
    if config:
        resume_flags += ["--config", config]
    summarise(result, target, resume_flags=resume_flags if is_durable else None, as_json=as_json)
    sys.exit(0 if _succeeded(result) else 1)


def _succeeded(result: Result) -> bool:
    if any(link.state == "broken" for link in result.bad_links) or result.is_incomplete_check:
        return False
    return result.fetched + result.not_modified > 0 and not result.is_partial and not result.held_removals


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


def _check_output(chosen: Chosen, output: Output, *, is_durable: bool) -> None:
    if output.only_changes and not (output.path and is_durable):
        raise click.UsageError(
            "--only-changes needs --output, and --name or --durable to have something to compare with"
        )
    if output.path or "name" in chosen:
        return
    for option in OUTPUT_OPTIONS:
        if option.name in chosen:
            raise click.UsageError(f"{option.flags} needs --output or --name")


def _plan(chosen: Chosen, settings: Settings, output: Output) -> Plan:
    defaults = defaults_for(output.path or "", CrawlOptions())
    every_type = {"content_types": ["*/*"]} if is_archive(output.path or "") else {}
    options, config = apply(
        {**whole_site_defaults(), **every_type, **chosen}, defaults, config_from(settings)
    )
    shape_of(options).check()
    if not options.seeds and not options.sitemaps:
        raise click.UsageError("give a URL, --seeds-file or --sitemap")
    return Plan(options, config, needs_body=bool(output.path))


def _crawl_in_memory(plan: Plan, write: Write | None) -> Result:
    shown_at = 0.0

    def show(run: Crawl) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at > 0.1:
            shown_at = time.monotonic()
            watch(run.result)

    run = Crawler(plan.config, store=ForgetfulStore()).crawl(plan.options, show)
    with watching() as watch, suppress(KeyboardInterrupt), run:
        for document in run.with_repeats():
            if write:
                write(document)
    return run.result
