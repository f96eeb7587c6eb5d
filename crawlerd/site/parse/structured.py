"""A page's microdata (HTML Standard, chapter 5) and its Open Graph properties. No I/O.

With `itemref` and nested properties, a small page can describe an enormous result. So reading has a budget of
characters and node visits. When it is spent, the result is what has been read so far, marked as cut.
"""

import re
from collections.abc import Callable
from typing import Any

from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawlerd.site.formats.urls import InvalidUrl, resolve

MAX_DEPTH = 20
MAX_ELEMENTS = 50_000
MAX_MICRODATA_CHARS = 1_000_000
MAX_OPEN_GRAPH_CHARS = 64_000
_BASE_VISITS = 2_000
_VISITS_PER_NODE = 8
_CHARS_PER_STRING = 8
"""What a string costs besides its length, so that empty ones are not free."""

_WORD = re.compile(r"[^ \t\n\f\r]+")
_URL_ATTRIBUTE = (
    dict.fromkeys(("audio", "embed", "iframe", "img", "source", "track", "video"), "src")
    | dict.fromkeys(("a", "area", "link"), "href")
    | {"object": "data"}
)
_TEXT_ATTRIBUTE = {"meta": "content", "data": "value", "meter": "value"}
_NOT_TEXT = ("script", "style")
_WORD_SEPARATING_TAGS = frozenset((
    "address", "article", "blockquote", "br", "dd", "div", "dt", "figcaption", "h1", "h2", "h3", "h4", "h5", "h6",
    "hr", "li", "p", "pre", "section", "td", "th",
))  # fmt: skip
_OPEN_GRAPH_PREFIXES = ("og:", "article:", "book:", "music:", "product:", "profile:", "video:")

Item = dict[str, Any]


def open_graph(tree: LexborHTMLParser) -> tuple[dict[str, list[str]], bool]:
    """Returns each property's values in page order, and whether the limit left any out."""
    found: dict[str, list[str]] = {}
    chars_left, is_cut = MAX_OPEN_GRAPH_CHARS, False
    for node in tree.css("meta[content]"):
        attributes = node.attributes
        name = (attributes.get("property") or attributes.get("name") or "").strip().lower()
        value = (attributes.get("content") or "").strip()
        cost = len(name) + len(value) + _CHARS_PER_STRING
        if not name.startswith(_OPEN_GRAPH_PREFIXES):
            continue
        if cost > chars_left:
            is_cut = True
            continue
        chars_left -= cost
        found.setdefault(name, []).append(value)
    return found, is_cut


def microdata(tree: LexborHTMLParser, base: str) -> tuple[list[Item], bool]:
    """Returns the top-level items in the standard's JSON form (section 5.4.1), and whether a limit cut them."""
    items: list[Item] = []
    if not tree.css_first("[itemscope]"):
        return items, False
    reader = _MicrodataReader(tree, base)
    try:
        for node in reader.top_items:
            reader.add_item(node, items, ())
    except _BudgetSpent:
        return items, True
    return items, reader.is_cut


def text_of(
    root: LexborNode,
    children: Callable[[LexborNode], list[LexborNode]] = lambda node: list(node.iter(include_text=True)),
    charge: Callable[[str], str] = str,
) -> str:
    """Returns an element's text on one line. `children` and `charge` let a caller count the cost."""
    pieces = []
    pending: list[LexborNode | str] = [*reversed(children(root))]
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            pieces.append(node)
        elif node.is_text_node:
            pieces.append(charge(node.text_content or ""))
        elif node.tag in _WORD_SEPARATING_TAGS:
            pending += [" ", *reversed(children(node)), " "]
        elif node.tag not in _NOT_TEXT:
            pending += reversed(children(node))
    return " ".join(_WORD.findall("".join(pieces)))


class _BudgetSpent(Exception):
    """The page's budget of characters or node visits has run out."""


class _MicrodataReader:
    """Nodes are identified by `mem_id`, since selectolax compares two nodes by their markup."""

    def __init__(self, tree: LexborHTMLParser, base: str) -> None:
        self.top_items: list[LexborNode] = []
        self.is_cut = False
        self._base = base
        self._attributes: dict[int, dict[str, str]] = {}
        self._order: dict[int, int] = {}
        self._by_id: dict[str, LexborNode] = {}
        self._chars_left = MAX_MICRODATA_CHARS
        self._visits_left = _BASE_VISITS
        for position, node in enumerate(tree.root.traverse(include_text=True) if tree.root else ()):
            self._visits_left += _VISITS_PER_NODE
            if node.is_element_node:
                self._index(node, position)

    def add_item(self, node: LexborNode, values: list[Any], parents: tuple[int, ...]) -> None:
        """The item is added before it is filled, so that a part of it remains if the budget runs out."""
        if node.mem_id in parents or len(parents) >= MAX_DEPTH:
            self.is_cut |= node.mem_id not in parents
            values.append("ERROR")  # the standard's value for an item that contains itself
            return
        item = self._type_and_id(self._attributes[node.mem_id])
        properties = item["properties"] = {}
        values.append(item)
        for element in self._properties(node):
            attributes = self._attributes[element.mem_id]
            for name in self._words(attributes["itemprop"]):
                if "itemscope" in attributes:
                    self.add_item(element, properties.setdefault(name, []), (*parents, node.mem_id))
                else:
                    value = self._value(element, attributes)
                    properties.setdefault(name, []).append(value)

    def _index(self, node: LexborNode, position: int) -> None:
        attributes = node.attributes
        if identifier := attributes.get("id"):
            self._by_id.setdefault(identifier, node)
        if "itemprop" not in attributes and "itemscope" not in attributes:
            return
        if len(self._order) >= MAX_ELEMENTS:
            self.is_cut = True
            return
        self._attributes[node.mem_id] = {name: value or "" for name, value in attributes.items()}
        self._order[node.mem_id] = position
        if "itemprop" not in attributes:
            self.top_items.append(node)

    def _type_and_id(self, attributes: dict[str, str]) -> Item:
        item: Item = {}
        if types := self._words(attributes.get("itemtype", "")):
            item["type"] = types
        if identifier := self._url(attributes.get("itemid")):
            item["id"] = identifier
        return item

    def _properties(self, root: LexborNode) -> list[LexborNode]:
        """Returns the elements that are an item's properties, in page order (section 5.2.5)."""
        references = self._words(self._attributes[root.mem_id].get("itemref", ""))
        pending = [*self._children(root), *(self._by_id[each] for each in references if each in self._by_id)]
        seen, found = {root.mem_id}, []
        while pending:
            node = pending.pop()
            if node.mem_id in seen:
                continue
            seen.add(node.mem_id)
            attributes = self._attributes.get(node.mem_id, {})
            if "itemscope" not in attributes:
                pending += self._children(node)
            if "itemprop" in attributes:
                found.append(node)
        return sorted(found, key=lambda each: self._order[each.mem_id])

    def _value(self, node: LexborNode, attributes: dict[str, str]) -> str:
        """Section 5.2.4, except that `content` counts on any element with text, as in Schema.org's examples."""
        tag = node.tag or ""
        if tag in _URL_ATTRIBUTE:
            return self._url(attributes.get(_URL_ATTRIBUTE[tag]))
        if tag in _TEXT_ATTRIBUTE:
            return self._charge(attributes.get(_TEXT_ATTRIBUTE[tag], ""))
        if tag == "time" and "datetime" in attributes:
            return self._charge(attributes["datetime"])
        if attributes.get("content"):
            return self._charge(attributes["content"])
        return text_of(node, self._children, self._charge)

    def _url(self, reference: str | None) -> str:
        if reference is None:
            return ""
        try:
            return self._charge(resolve(self._charge(reference), self._base))
        except InvalidUrl:
            return ""

    def _words(self, text: str) -> list[str]:
        return [self._charge(word) for word in dict.fromkeys(_WORD.findall(self._charge(text)))]

    def _children(self, node: LexborNode) -> list[LexborNode]:
        children = list(node.iter(include_text=True))
        self._visits_left -= 1 + len(children)
        if self._visits_left < 0:
            raise _BudgetSpent
        return children

    def _charge(self, text: str) -> str:
        self._chars_left -= len(text) + _CHARS_PER_STRING
        if self._chars_left < 0:
            raise _BudgetSpent
        return text
