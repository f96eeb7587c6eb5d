"""`crawlerd export`."""

from pathlib import Path
from urllib.parse import quote

import click
import orjson

from crawlerd.catalog.rules import jsonio
from crawlerd.catalog.store import repairs
from crawlerd.catalog.store.repairs import Selection
from crawlerd.cli import common
from crawlerd.db.database import Database
from crawlerd.errors import CrawlerdError
from crawlerd.ids import fingerprint
from crawlerd.site.durable import runs
from crawlerd.site.export import writer

_DOCUMENTS_PER_READ = 200
_EXPORTED_FILES = "*-????????/*-????????.json"


@click.command(
    epilog=common.example(
        "crawlerd export --config crawlerd.yaml --output catalogs/",
        "crawlerd export --run RUN_ID --output pages.warc.gz",
    )
)
@common.config_option
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    required=True,
    help="A folder for catalogs. For a run, a JSON Lines or .warc.gz file, or - for stdout.",
)
@common.catalog_option
@common.node_option
@click.option("--run", metavar="RUN_ID", type=common.given_text, help="A web run's documents instead.")
def export(config: str | None, output: str, catalog: str | None, node: str | None, run: str | None) -> None:
    """Write the verified catalogs, or a stored web run, as files."""
    if run and (catalog or node):
        raise click.UsageError("--run goes with neither --catalog nor --node")
    with common.open_database(common.load_settings(config)) as database:
        if run:
            _export_run(database, run, output)
        else:
            _export_catalogs(database, repairs.find(database, Selection(node, catalog)), Path(output))


def file_name(identifier: str) -> str:
    """One harmless path segment. The hash keeps ids apart that are cut, or differ only in letter case."""
    return f"{quote(identifier, safe='').replace('%', '_').lstrip('.-')[:100]}-{fingerprint(identifier)[:8]}"


def _export_catalogs(database: Database, chosen: Selection, folder: Path) -> None:
    listed = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for about, content in repairs.copies(database, chosen):
            name = Path(file_name(about["nodeId"]), f"{file_name(about['catalogId'])}.json")
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(jsonio.dump(content, orjson.OPT_APPEND_NEWLINE))
            listed.append(about | {"file": str(name)})
        (folder / "catalogs.json").write_bytes(orjson.dumps(listed, option=orjson.OPT_INDENT_2))
    except OSError as error:
        raise CrawlerdError(f"cannot write {error.filename or folder}: {error.strerror}") from None
    common.say(f"Wrote {common.counted(len(listed), 'catalog')}; {folder / 'catalogs.json'} lists them.")
    # They are not deleted: one may be the last copy of a catalog that was retired.
    written = {folder / each["file"] for each in listed}
    if left := sorted(set(folder.glob(_EXPORTED_FILES)) - written):
        count = common.counted(len(left), "unlisted file")
        common.say(f"The folder also has {count} of an earlier export, such as {left[0]}.", err=True)


def _export_run(database: Database, run_id: str, output: str) -> None:
    if runs.read(database, run_id) is None:
        raise CrawlerdError(
            f"there is no run {run_id} in this database; ended runs are kept for historySeconds"
        )
    place = count = without_body = 0
    with writer(output) as write:
        while True:
            before = place
            for place, document in runs.documents(database, run_id, before, _DOCUMENTS_PER_READ, bodies=True):  # noqa: B007
                write(document)
                count, without_body = count + 1, without_body + (document.raw is None)
            if place == before:
                break
    expired = f" The bodies of {without_body} have expired or were never stored." if without_body else ""
    common.say(f"Wrote {common.counted(count, 'document')}.{expired}", err=output == "-")
