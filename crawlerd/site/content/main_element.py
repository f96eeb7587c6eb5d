"""Finds a page's main content in its tree, and removes what surrounds it. Run it in a helper process."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from selectolax.lexbor import LexborHTMLParser, LexborNode

_MAIN = "main:not([hidden]), [role=main]:not([hidden])"
# div.navheader and div.navfooter are DocBook's.
_NAVIGATION = "nav, [role=navigation], div.navheader, div.navfooter"
_AROUND_THE_BODY = "[role=banner], [role=contentinfo]"
_ARTICLE_TYPE = re.compile(r'"@type"\s*:\s*\[?\s*"(?:\w*NewsArticle|Article|BlogPosting)"')
_OTHER_TYPE = re.compile(r'"@type"\s*:\s*\[?\s*"(?:Product|DiscussionForumPosting|QAPage|CollectionPage)"')
_ARTICLE_ITEMS = "[itemprop~=articleBody], [itemtype$=Article], [itemtype$=BlogPosting]"
_OTHER_ITEMS = "[itemtype$=Product], [itemtype$=ForumPosting], [itemtype$=QAPage]"
_INLINE = frozenset((
    "a", "abbr", "b", "bdi", "big", "cite", "code", "del", "em", "font", "i", "ins", "kbd", "mark", "q", "s", "samp",
    "small", "span", "strong", "sub", "sup", "time", "tt", "u", "var",
))  # fmt: skip
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_STRUCTURE = ("pre", "table", "math")
"""An extractor often drops these and headings, so they stay if they are among the article's paragraphs."""
_WORD = re.compile(r"\w+")
_RUN = 4
_FEWEST_ARTICLE_WORDS = 50
_SHARE_IN_ROOT = 0.95


def main_content(tree: LexborHTMLParser) -> list[LexborNode]:
    """Changes the tree."""
    if tree.body is None:
        return []
    if _is_article(tree) and (article := _pruned_to_article(tree, tree.body)):
        return [article]
    mains = outermost(tree.css(_MAIN))
    root = max(mains, key=lambda node: len(node.text())) if len(mains) > 1 else next(iter(mains), tree.body)
    around = root.css(_NAVIGATION)
    if not mains:
        # An article's own header holds its title.
        around += root.css(_AROUND_THE_BODY) + [
            each for each in root.css("header, footer") if not _is_in_a_section(each)
        ]
    remove([node for node in around if node.mem_id != root.mem_id])
    return [root]


def _is_article(tree: LexborHTMLParser) -> bool:
    data = " ".join(node.text() for node in tree.css('script[type="application/ld+json"]'))
    if _ARTICLE_TYPE.search(data):
        return True
    # Most pages have no microdata, and one search for it spares two longer ones.
    has_microdata = tree.css_first("[itemprop], [itemtype]") is not None
    if has_microdata and tree.css_first(_ARTICLE_ITEMS):
        return True
    # Shops and forums often call every page an article in Open Graph.
    if _OTHER_TYPE.search(data) or (has_microdata and tree.css_first(_OTHER_ITEMS)):
        return False
    return bool(tree.css_first('meta[property="og:type"][content=article i], meta[property^="article:"]'))


def _pruned_to_article(tree: LexborHTMLParser, body: LexborNode) -> LexborNode | None:
    """Lets trafilatura choose the text, and keeps the page's own markup for it. None if it finds too little."""
    import trafilatura

    chosen = _WORD.findall(trafilatura.extract(tree.html or "", fast=True, include_comments=False) or "")
    if len(chosen) < _FEWEST_ARTICLE_WORDS:
        return None
    remove(body.css("script, style, template, svg, noscript, [hidden]"))
    blocks, runs, text = _blocks(body), set(_runs(chosen)), f" {' '.join(chosen)} "
    nodes: dict[int, LexborNode] = {}
    words_in: Counter[int] = Counter()
    for block, words in blocks:
        if len(words) >= _RUN and sum(run in runs for run in _runs(words)) * 2 > len(words) - _RUN:
            for node in (block, *ancestors(block)):
                nodes[node.mem_id] = node
                words_in[node.mem_id] += len(words)
    if words_in[body.mem_id] * 2 < len(chosen):
        return None
    holders = [
        nodes[name] for name, count in words_in.items() if count >= _SHARE_IN_ROOT * words_in[body.mem_id]
    ]
    root = max(holders, key=lambda node: sum(1 for _ in ancestors(node)))
    kept = set(words_in)
    for block, words in blocks:
        is_short_and_chosen = len(words) < _RUN and f" {' '.join(words)} " in text
        if is_short_and_chosen and block.parent and block.parent.mem_id in words_in:
            kept.add(block.mem_id)
    remove(list(_other_blocks(root, kept)))
    return root


def _blocks(body: LexborNode) -> list[tuple[LexborNode, list[str]]]:
    """Returns each block element that has text of its own, with its words."""
    nodes, pieces = {}, defaultdict(list)
    for node in body.traverse(include_text=True):
        if node.is_text_node or node.tag == "br":
            block = next(each for each in ancestors(node) if each.tag not in _INLINE)
            nodes[block.mem_id] = block
            pieces[block.mem_id].append(node.text_content or " ")
    found = ((nodes[name], _WORD.findall("".join(texts))) for name, texts in pieces.items())
    return [(block, words) for block, words in found if words]


def _runs(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(_RUN)), strict=False)


def _other_blocks(root: LexborNode, kept: set[int]) -> Iterator[LexborNode]:
    pending = [root]
    while pending:
        precedes_content = False
        for child in reversed(list(pending.pop().iter())):
            if child.tag in _STRUCTURE or (child.tag in _HEADINGS and precedes_content):
                precedes_content = True
            elif child.mem_id in kept:
                pending.append(child)
                precedes_content = True
            elif child.css_first("pre, table"):
                pending.append(child)
            elif child.text(strip=True) and (child.tag not in _INLINE or child.css_first("div, p")):
                yield child


def _is_in_a_section(node: LexborNode) -> bool:
    return any(each.tag in ("article", "section") for each in ancestors(node))


def remove(nodes: list[LexborNode]) -> None:
    for node in outermost(nodes):
        node.decompose(recursive=False)


def outermost(nodes: list[LexborNode]) -> list[LexborNode]:
    by_id = {node.mem_id: node for node in nodes}
    ids = set(by_id)
    return [node for node in by_id.values() if not is_inside(node, ids)]


def is_inside(node: LexborNode, ids: set[int]) -> bool:
    return any(each.mem_id in ids for each in ancestors(node))


def ancestors(node: LexborNode) -> Iterator[LexborNode]:
    parent = node.parent
    while parent is not None:
        yield parent
        parent = parent.parent
