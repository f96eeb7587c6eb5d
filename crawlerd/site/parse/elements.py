"""Finds the elements that every crawl reads in one walk of the tree, which costs less than a walk for each tag."""

from selectolax.lexbor import LexborHTMLParser, LexborNode

_METADATA_TAGS = ("base", "link", "meta", "script", "title")
_SELECTOR = ", ".join(["a:not([href^='#'])", "area", "frame", "iframe", "embed", "object", *_METADATA_TAGS])


class Elements:
    def __init__(self, tree: LexborHTMLParser) -> None:
        self.by_tag: dict[str | None, list[LexborNode]] = {tag: [] for tag in _METADATA_TAGS}
        """The elements that hold metadata."""
        self.linking: list[LexborNode] = []
        """The elements that may lead to another page, in the page's order."""
        for node in tree.css(_SELECTOR):
            self.by_tag.get(node.tag, self.linking).append(node)
