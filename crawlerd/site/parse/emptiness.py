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
    mount_point = tree.css_first(_MOUNT_POINTS)
    if mount_point and not _has_text(mount_point, _MIN_CHARACTERS):
        return not _has_text(tree.body, _MIN_CHARACTERS_WITH_EMPTY_MOUNT_POINT)
    return not _has_text(tree.body, _MIN_CHARACTERS)


def _has_text(root: LexborNode, characters: int) -> bool:
    """True if the subtree has this much text outside boilerplate, or too many nodes to check."""
    stack = [root.child]
    for _ in range(_MAX_NODES):
        if not stack:
            return False
        if (node := stack.pop()) is None:
            continue
        stack.append(node.next)
        if node.is_text_node:
            characters -= len((node.text_content or "").strip())
            if characters <= 0:
                return True
        elif node.is_element_node and not _is_boilerplate(node):
            stack.append(node.child)
    return True


def _is_boilerplate(element: LexborNode) -> bool:
    attributes = element.attrs
    return (
        element.tag in _NOT_CONTENT or "hidden" in attributes or attributes.get("role") in _BOILERPLATE_ROLES
    )
