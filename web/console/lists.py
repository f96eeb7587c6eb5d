"""Lists with numbered pages, a total, and links in both directions."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from falcon import Request

from crawlerd.db.paging import Slice, Window

from ..access import CONSOLE
from ..replies import param
from .pages import INTERRUPTED, PAGE_SIZE, link, number_param

T = TypeVar("T")

SHORT = 10
"""The length of a list that shares its page with others."""


class ListPage(NamedTuple, Generic[T]):
    rows: list[T]
    total: int
    offset: int
    links: dict[str, str]
    """The URLs of the `first`, `prev`, `next` and `last` pages, where those differ from this page."""


def page_of(
    req: Request, read: Callable[[Window], Slice[T]], name: str = "page", size: int = PAGE_SIZE
) -> ListPage[T]:
    """Reads the page whose number is in the query parameter `name`, which is also the HTML id of the list."""
    number = number_param(req, name, default=1)
    rows, total = read(Window(size, (number - 1) * size))
    last = max(1, (total + size - 1) // size)
    if number > last:  # the list has shrunk
        number = last
        rows, total = read(Window(size, (number - 1) * size))
    targets: dict[str, int] = {}
    if number > 1:
        targets |= {"first": 1, "prev": number - 1}
    if number < last:
        targets |= {"next": number + 1, "last": last}
    links = {relation: _link_to(req, name, target) for relation, target in targets.items()}
    return ListPage(rows, total, (number - 1) * size, links)


def slice_of(rows: list[T], window: Window) -> Slice[T]:
    return Slice(rows[window.offset : window.offset + window.limit], len(rows))


def _link_to(req: Request, name: str, number: int) -> str:
    query = {key: param(req, key) for key in req.params if key != INTERRUPTED}
    query[name] = str(number)
    return link(req.path.removeprefix(CONSOLE), **query) + f"#{name}"
