"""The part of `crawlerd export` that writes a web run."""

from crawlerd.cli import common
from crawlerd.config.settings import Settings
from crawlerd.db.database import Database
from crawlerd.errors import CrawlerdError
from crawlerd.site.config import config_from
from crawlerd.site.durable import runs, whole_run
from crawlerd.site.export import Writer, is_warc
from crawlerd.site.options import Chosen, apply
from crawlerd.site.output_file import is_stdout


def export_run(
    database: Database, settings: Settings, run_id: str, output: str, chosen: Chosen, *, partial: bool
) -> None:
    if runs.read(database, run_id) is None:
        raise CrawlerdError(
            f"there is no run {run_id} in this database; ended runs are kept for historySeconds"
        )
    read = runs.all_documents if partial else whole_run.documents
    try:
        documents = read(database, run_id)
        with Writer(output, content=_content(database, settings, run_id, output, chosen)) as writer:
            for document in documents:
                writer.write(document)
    except whole_run.BodiesGone as error:
        raise CrawlerdError(f"{error}, so {output} is left as it is; --partial writes the rest") from None
    summary = f"Wrote {common.counted(writer.count, 'document')}."
    if writer.without_body:
        summary += f" The bodies of {writer.without_body} have expired or were never stored."
    common.say(summary, err=is_stdout(output))


def _content(database: Database, settings: Settings, run_id: str, output: str, chosen: Chosen) -> str:
    """The run's own choice is the default, except for WARC, which has no place for it."""
    plan = runs.plan_of(database, run_id, config_from(settings))
    if plan is None or is_warc(output):
        return str(chosen.get("content", ""))
    options, _ = apply(chosen, plan.options, plan.config)
    return options.content
