"""Which content and which JSON keys are written for each document."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Self

from crawlerd.errors import ConfigError
from crawlerd.site.content.converter import check_rule
from crawlerd.site.content.main_content import Column, ContentRule, listed
from crawlerd.site.model.document import ALWAYS_IN_JSON, OPTIONAL_IN_JSON
from crawlerd.text import printable

_ONLY_IN_OUTPUT = (
    "fetched_at", "last_modified", "links", "change", "requisite", "body", "body_encoding", "rendered", "content",
    "content_error",
)  # fmt: skip
FIELDS = frozenset((*ALWAYS_IN_JSON, *OPTIONAL_IN_JSON, *_ONLY_IN_OUTPUT))


@dataclass(frozen=True)
class Shape:
    content: ContentRule | None = None
    fields: tuple[str, ...] = ()
    """The keys of JSON Lines; all if empty."""

    @classmethod
    def of(
        cls,
        content: str,
        select: str,
        drop: Sequence[str],
        fields: Sequence[str],
        rows: str = "",
        columns: Sequence[str] = (),
    ) -> Self:
        """A selector, or the field `content`, implies Markdown unless `content` names a format."""
        drop, fields = listed("drop", drop), listed("fields", fields)
        if rows or columns:
            return cls(
                ContentRule("text", select, drop, rows, listed("columns", columns)), fields or ("url",)
            )
        if content or select or drop or "content" in fields:
            return cls(ContentRule(content or "markdown", select, drop), fields)
        return cls(None, fields)

    @property
    def columns(self) -> list[str]:
        return [Column.of(each).name for each in self.content.columns] if self.content else []

    def has(self, field: str) -> bool:
        return not self.fields or field in self.fields

    def problems(self) -> Iterator[str]:
        if self.content:
            yield from self.content.problems()
        if taken := set(self.columns) & set(self.fields):
            yield f"columns: {min(taken)} is a field of the page already; give the column another name"
        if self.columns and {"content", "content_error"} & set(self.fields):
            yield "fields: a table has no content"
        if unknown := [name for name in self.fields if name not in FIELDS]:
            name = printable(str(unknown[0]), 50)
            known = get_close_matches(name, FIELDS, 1) or sorted(FIELDS)
            yield f"fields: there is no field '{name}'; try {', '.join(known)}"

    def check(self) -> None:
        """Raises ConfigError if it is invalid, or needs an extra that is missing."""
        if problems := list(self.problems()):
            raise ConfigError(problems)
        if self.content:
            check_rule(self.content)
