"""The links of a page: every element that leads a reader to another page. No I/O."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from selectolax.lexbor import LexborNode

from crawlerd.site.model.records import Link
from crawlerd.site.parse.resolver import Resolver

_EMBEDDERS = {"frame": "src", "iframe": "src", "embed": "src", "object": "data"}
_DOCUMENT_TYPE = re.compile("text/html|application/(xhtml|pdf)", re.IGNORECASE)
_DOCUMENT_NAME = re.compile(r"\.(x?html?|pdf)([?#]|$)", re.IGNORECASE)
_MAX_TEXT = 200


def resolver_for(bases: Iterable[LexborNode], url: str, charset: str) -> Resolver:
    """`bases` are the page's `<base>` elements. The first one with an `href` counts."""
    base = next((node for node in bases if "href" in node.attributes), None)
    named = Resolver(url, charset)(base.attributes["href"] or "") if base else ""
    return Resolver(named or url, charset)


def links_of(
    nodes: Iterable[LexborNode], url: str, resolve: Resolver, include_nofollow: bool
) -> Iterator[Link]:
    seen = {""}
    repeats: set[str] = set()
    """References that lead to a link in `seen`. Most of a large page's anchors differ only in their fragment."""
    authority = url.split("/", 3)[2]
    own_prefixes = (f"http://{authority}/", f"https://{authority}/")
    for node, attributes, reference in _candidates(nodes):
        if (reference := reference.partition("#")[0]) in repeats:
            continue
        if (link := resolve(reference)) in seen:
            repeats.add(reference)
            continue
        rel, nofollow = "", False
        if "rel" in attributes:
            rel = clean(attributes["rel"], _MAX_TEXT).lower()
            nofollow = "nofollow" in rel.replace(",", " ").split()
        if include_nofollow or not nofollow:
            seen.add(link)
            yield Link(link, clean(_label(node), _MAX_TEXT), rel, link.startswith(own_prefixes), nofollow)


def _candidates(nodes: Iterable[LexborNode]) -> Iterator[tuple[LexborNode, dict[str, str | None], str]]:
    for node in nodes:
        attributes = node.attributes
        if (tag := node.tag) in _EMBEDDERS:
            reference = _embedded(tag, attributes)
        else:
            reference = attributes["href"] if "href" in attributes else attributes.get("xlink:href")
        if reference is not None and reference.lstrip()[:1] != "#":
            yield node, attributes, reference


def clean(text: str | None, limit: int) -> str:
    """Returns the text with its white space collapsed, without NUL, and at most `limit` bytes long."""
    text = " ".join((text or "")[: limit * 50].replace("\0", "").split())
    return text.encode()[:limit].decode("utf-8", "ignore").rstrip() if len(text) * 4 > limit else text


def _embedded(tag: str, attributes: dict[str, str | None]) -> str | None:
    reference = (attributes.get(_EMBEDDERS[tag]) or "").strip()
    if tag in ("frame", "iframe"):
        return None if "srcdoc" in attributes else reference or None
    is_document = _DOCUMENT_TYPE.match(attributes.get("type") or "") or _DOCUMENT_NAME.search(reference)
    return reference if reference and is_document else None


def _label(node: LexborNode) -> str | None:
    if node.tag != "a":
        return node.attributes.get("alt") or node.attributes.get("title")
    if (child := node.first_child) is None:
        return ""
    if child.is_text_node and child.next is None:
        return child.text_content
    pieces = []
    for each in islice(node.traverse(include_text=True), 1, None):
        if each.is_text_node:
            pieces.append(each.text_content or "")
        elif each.tag == "a":  # stopping here means that no text is read twice
            break
    return "".join(pieces)
