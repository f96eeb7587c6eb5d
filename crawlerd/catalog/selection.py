"""Selects catalogs by --node, --catalog and --provider. Other SQL files use `{chosen}`, bound to `columns`."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from crawlerd.db.sql import Queryable, Statements, from_column, to_column
from crawlerd.errors import CrawlerdError

SQL = Statements(__file__)

Kind = Literal["nodes", "catalogs", "providers"]
_NOUNS: dict[Kind, str] = {"nodes": "catalog of", "catalogs": "catalog", "providers": "provider"}
_NODES_NAMED = 5


class Selection(NamedTuple):
    """The catalogs that match any id of every kind that has ids. With no ids at all, every catalog."""

    nodes: tuple[str, ...] = ()
    catalogs: tuple[str, ...] = ()
    providers: tuple[str, ...] = ()

    @property
    def is_everything(self) -> bool:
        return not (self.nodes or self.catalogs or self.providers)

    @property
    def columns(self) -> dict[str, object]:
        return {kind: [to_column(each) for each in self.ids(kind)] or None for kind in _NOUNS}

    def ids(self, kind: Kind) -> tuple[str, ...]:
        return {"nodes": self.nodes, "catalogs": self.catalogs, "providers": self.providers}[kind]


def nodes_by_id(db: Queryable, chosen: Selection, kind: Kind) -> dict[str, list[str]]:
    """Each id of this kind among the chosen catalogs, with the nodes that use it."""
    found: dict[str, list[str]] = {}
    for row in db.rows(SQL[kind], chosen.columns):
        found.setdefault(from_column(row.name), []).append(row.node_id)
    return found


def misses(db: Queryable, chosen: Selection) -> list[str]:
    """An error message for each selected id that matches no catalog."""
    messages: list[str] = []
    for kind in _NOUNS:
        if chosen.ids(kind):
            messages += _misses_of_kind(db, chosen, kind)
    return messages


def _misses_of_kind(db: Queryable, chosen: Selection, kind: Kind) -> Iterator[str]:
    matched = nodes_by_id(db, chosen, kind)
    unmatched = [name for name in chosen.ids(kind) if name not in matched]
    if not unmatched:
        return
    noun, known = _NOUNS[kind], nodes_by_id(db, Selection(), kind)
    known_elsewhere = []
    for name in unmatched:
        if name in known:
            known_elsewhere.append(name)
        else:
            yield f"no {noun} {name} is known{nearest(name, known)}"
    if known_elsewhere:
        yield f"no {noun} {', '.join(known_elsewhere)} matches the rest of the selection"


def nearest(name: str, known: Iterable[str]) -> str:
    """Returns "; the nearest is X" to end a sentence about an unknown id, or nothing if no id is near."""
    close = difflib.get_close_matches(name, list(known), n=1, cutoff=0.4)
    return f"; the nearest is {close[0]}" if close else ""


def require(db: Queryable, chosen: Selection) -> None:
    """Raises if an id matches nothing, or if it could mean several nodes' catalogs and no node is named."""
    if messages := misses(db, chosen):
        raise CrawlerdError("\n".join(messages))
    if chosen.nodes or chosen.is_everything:
        return
    kind: Kind = "catalogs" if chosen.catalogs else "providers"
    matched = nodes_by_id(db, chosen, kind)
    for name in chosen.ids(kind):
        if len(matched[name]) > 1:
            nodes = ", ".join(sorted(matched[name])[:_NODES_NAMED])
            raise CrawlerdError(f"several nodes list {name} ({nodes}); add --node")
