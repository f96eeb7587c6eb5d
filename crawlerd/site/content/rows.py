"""Takes the rows of a table from a page. A selector's cost has no bound, so run it in a helper process."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawlerd.site.content.main_content import MAX_CHARACTERS, Column, Content, ContentProblem, ContentRule
from crawlerd.site.formats.urls import InvalidUrl, resolve
from crawlerd.site.parse import json_ld, structured

_URL_ATTRIBUTES = ("href", "src", "data-src", "action", "poster")


def extract(tree: LexborHTMLParser, base: str, rule: ContentRule, *, is_cut: bool) -> Content:
    """The content's text is the rows as JSON, so that a page counts as changed only if they do."""
    columns = [Column.of(each) for each in rule.columns]
    of_page = {
        each.name: _from_data(tree, base, each.path, is_one_row=not rule.rows)
        for each in columns
        if each.path
    }
    roots = tree.css(rule.rows) if rule.rows else [tree.root] if tree.root else []
    rows = [
        {each.name: of_page[each.name] if each.path else _from_markup(root, base, each) for each in columns}
        for root in roots
    ]
    text = orjson.dumps([row for row in rows if rule.rows or any(row.values())]).decode()
    if len(text) > MAX_CHARACTERS:
        return Content("", ContentProblem.TOO_COSTLY)
    return Content(text, ContentProblem.CUT if is_cut else None)


def _from_markup(root: LexborNode, base: str, column: Column) -> str:
    node = root.css_first(column.selector) if column.selector else root
    if node is None:
        return ""
    if not column.attribute:
        return structured.text_of(node)
    value = (node.attributes.get(column.attribute) or "").strip()
    if value and column.attribute in _URL_ATTRIBUTES:
        with suppress(InvalidUrl):
            return resolve(value, base)
    return value


def _from_data(tree: LexborHTMLParser, base: str, path: tuple[str, ...], *, is_one_row: bool) -> str:
    """Among several rows, a value that differs between the page's objects belongs to no row in particular."""
    scripts = tree.css('script[type="application/ld+json" i]')
    data = [[json_ld.values_of(each.text()) for each in scripts], structured.microdata(tree, base)[0]]
    values = [value for each in _objects_of_type(data, path[0]) if (value := _at(each, path[1:]))]
    return values[0] if values and (is_one_row or len(set(values)) == 1) else ""


def _objects_of_type(data: object, name: str) -> Iterator[dict[str, Any]]:
    pending = [data]
    for value in pending:
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            types = value.get("@type") or value.get("type")
            if any(
                str(each).rpartition("/")[2] == name
                for each in (types if isinstance(types, list) else [types])
            ):
                yield value
            pending += value.values()


def _at(value: Any, path: tuple[str, ...]) -> str:
    """Follows the path through JSON-LD or microdata, and takes the first of each list."""
    while isinstance(value, list) and value:
        value = value[0]
    if not path:
        return (
            "" if value in (None, []) else value if isinstance(value, str) else orjson.dumps(value).decode()
        )
    if not isinstance(value, dict):
        return ""
    properties = value.get("properties")
    return _at((properties if isinstance(properties, dict) else value).get(path[0]), path[1:])
