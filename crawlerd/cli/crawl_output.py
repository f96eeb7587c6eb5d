"""The file or folder that `crawlerd crawl` writes."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from crawlerd.cli import common
from crawlerd.errors import CrawlerdError
from crawlerd.site.content.changes import REAL_CHANGES
from crawlerd.site.model.document import Document
from crawlerd.site.options.crawl_options import CrawlOptions
from crawlerd.site.output.file_types import FILE_TYPES
from crawlerd.site.output.folder import IN_THE_WAY
from crawlerd.site.output.writer import Write, Writer, is_archive, writer_for
from crawlerd.site.report.result import Result
from crawlerd.site.run.repeats import once_for_each_folder

OUTPUT_HELP = (
    f"A file ({', '.join(each.suffix for each in FILE_TYPES)}), DIR/ for Markdown files, or - for stdout."
)


def check_nothing_was_in_the_way(path: str, writer: Writer) -> None:
    if count := writer.notes.get(IN_THE_WAY):
        raise CrawlerdError(f"{path} lacks {common.counted(count, 'page')}: {IN_THE_WAY}")


class Output(NamedTuple):
    path: str | None
    only_changes: bool

    @property
    def flags(self) -> list[str]:
        arguments = ["--output", self.path] if self.path else []
        return [*arguments, "--only-changes"] if self.only_changes else arguments

    def fill(self, options: CrawlOptions, work: Callable[[Write | None], Result]) -> Result:
        """Runs `work` with a function that writes documents. An old file stays if the crawl is empty or partial."""
        if not self.path:
            return work(None)
        # An archive needs every URL for replay, and a dataset's feed must match the dataset.
        keeps_copies = not options.drop_copies or bool(options.name) or is_archive(self.path)
        is_original = once_for_each_folder()

        def write(document: Document) -> None:
            if (keeps_copies or is_original(document)) and (
                not self.only_changes or document.change in REAL_CHANGES
            ):
                writer.write(document)

        with writer_for(self.path, options) as writer:
            result = work(write)
            if not (result.fetched or result.not_modified or writer.count):
                writer.discard()
                common.say("No page was fetched, so the output was not written.", err=True)
            elif result.is_partial and (beside := writer.keep_old_file()):
                result = replace(result, partial_output=beside)
        if writer.without_body:
            raise CrawlerdError(
                f"{self.path} lacks the bodies of {common.counted(writer.without_body, 'page')},"
                " which are no longer stored (see webRetention)"
            )
        check_nothing_was_in_the_way(self.path, writer)
        return replace(result, notes={**result.notes, **writer.notes})
