"""Guesses whether a page has nothing to read until its scripts run. No I/O."""

from selectolax.lexbor import LexborHTMLParser, LexborNode

_MOUNT_POINTS = "#app, #root, #__next, #__nuxt, #___gatsby, app-root, [ng-view], [data-reactroot]"
_NOT_CONTENT = frozenset(
    ["script", "style", "noscript", "template", "svg", "nav", "header", "footer", "aside"]
)
_BOILERPLATE_ROLES = frozenset(["navigation", "banner", "contentinfo", "dialog"])
_MIN_CHARACTERS = 100
_MIN_CHARACTERS_WITH_EMPTY_MOUNT_POINT = 1000
_MAX_NODES = 5000


def looks_empty(tree: LexborHTMLParser) -> bool:
    """Menus and footers do not count, since the shell of an application often has them."""
    if tree.body is None:
        return False
    characters = _count_text(tree.body, _MIN_CHARACTERS_WITH_EMPTY_MOUNT_POINT)
    if not _MIN_CHARACTERS <= characters < _MIN_CHARACTERS_WITH_EMPTY_MOUNT_POINT:
        return characters < _MIN_CHARACTERS
    mount_point = tree.css_first(_MOUNT_POINTS)
    return mount_point is not None and _count_text(mount_point, _MIN_CHARACTERS) < _MIN_CHARACTERS


def _count_text(root: LexborNode, enough: int) -> int:
    """Counts the characters outside boilerplate until there are enough. Very many nodes count as enough."""
    stack, characters = [root.child], 0
    for _ in range(_MAX_NODES):
        if not stack or characters >= enough:
            return characters
        if (node := stack.pop()) is None:
            continue
        stack.append(node.next)
        if node.is_text_node:
            characters += len((node.text_content or "").strip())
        elif node.is_element_node and not _is_boilerplate(node):
            stack.append(node.child)
    return enough


def _is_boilerplate(element: LexborNode) -> bool:
    attributes = element.attrs
    return (
        element.tag in _NOT_CONTENT or "hidden" in attributes or attributes.get("role") in _BOILERPLATE_ROLES
    )
