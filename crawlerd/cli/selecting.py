"""The options by which every command selects catalogs."""

import functools
from collections.abc import Callable
from typing import Any

import click

from crawlerd.catalog.selection import Selection
from crawlerd.cli.common import given_text

Command = Callable[..., None]


def _repeatable(*names: str, about: str) -> Callable[[Command], Command]:
    return click.option(*names, multiple=True, type=given_text, metavar="ID", help=f"{about} May repeat.")


_ID_OPTIONS = (
    _repeatable("--provider", "providers", about="The catalogs of this provider."),
    _repeatable("--catalog", "catalogs", about="This catalog."),
    _repeatable("--node", "--subscriber", "nodes", about="This publisher."),
)
_all_option = click.option("--all", "everything", is_flag=True, help="Every catalog.")


def options(*, with_all: bool = True) -> Callable[[Command], Command]:
    """Passes the command `chosen`: a Selection, or None if no option selects anything."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def selecting(*, everything: bool = False, **given: Any) -> None:
            ids = {kind: tuple(dict.fromkeys(given.pop(kind))) for kind in ("nodes", "catalogs", "providers")}
            has_ids = any(ids.values())
            if everything and has_ids:
                raise click.UsageError("--all goes with none of --catalog, --node and --provider")
            chosen = Selection(**ids) if everything or has_ids else None
            command(chosen=chosen, **given)

        decorated: Command = _all_option(selecting) if with_all else selecting
        for option in _ID_OPTIONS:
            decorated = option(decorated)
        return decorated

    return decorate


def required(chosen: Selection | None) -> Selection:
    if chosen is None:
        has_all = "everything" in click.get_current_context().params
        raise click.UsageError(f"give --catalog, --node or --provider{', or else --all' if has_all else ''}")
    return chosen
