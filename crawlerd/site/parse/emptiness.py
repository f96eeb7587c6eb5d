"""Guesses whether a page has nothing to read until its scripts run. No I/O."""

from selectolax.lexbor import LexborHTMLParser, LexborNode

_MOUNT_POINTS = "#app, #root, #__next, #__nuxt, #___gatsby, app-root, [ng-view], [data-reactroot]"
_NOT_CONTENT = frozenset(
    ["script", "style", "noscript", "template", "svg", "nav", "header", "footer", "aside"]
)
_ROLES_OF_FURNITURE = frozenset(["navigation", "banner", "contentinfo", "dialog"])
_ENOUGH_CHARACTERS = 100
_ENOUGH_BESIDE_AN_EMPTY_MOUNT_POINT = 1000
_MAX_NODES = 5000


def looks_empty(tree: LexborHTMLParser) -> bool:
    """Menus and footers do not count, since the shell of an application often has them."""
    if tree.body is None:
        return False
    mount_point = tree.css_first(_MOUNT_POINTS)
    if mount_point and not _has_text(mount_point, _ENOUGH_CHARACTERS):
        return not _has_text(tree.body, _ENOUGH_BESIDE_AN_EMPTY_MOUNT_POINT)
    return not _has_text(tree.body, _ENOUGH_CHARACTERS)


def _has_text(root: LexborNode, characters: int) -> bool:
    """A tree with very many nodes is taken to have it."""
    waiting = [root.child]
    for _ in range(_MAX_NODES):
        if not waiting:
            return False
        if (node := waiting.pop()) is None:
            continue
        waiting.append(node.next)
        if node.is_text_node:
            characters -= len((node.text_content or "").strip())
            if characters <= 0:
                return True
        elif node.is_element_node and not _is_furniture(node):
            waiting.append(node.child)
    return True


def _is_furniture(element: LexborNode) -> bool:
    return element.tag in _NOT_CONTENT or element.attrs.get("role") in _ROLES_OF_FURNITURE
