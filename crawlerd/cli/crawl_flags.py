"""The flags of the web commands, made from the table of options."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click

from crawlerd.errors import ConfigError
from crawlerd.site.options.table import BY_NAME, Option

F = TypeVar("F", bound=Callable[..., Any])
Typed = str | tuple[str, ...] | bool | None
"""A flag's value as click passes it."""

_PREFIX = "option_"

only_changes_option = click.option(
    "--only-changes", is_flag=True, help="Write only the pages that are new, changed or removed."
)


def flags(options: Sequence[Option]) -> Callable[[F], F]:
    """Adds the options' flags to a command, which takes them as `**typed` and hands them to `parse`."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            if option.flags:
                command = _flag(option)(command)
        return command

    return decorate


def parse(typed: Mapping[str, Typed]) -> dict[str, object]:
    """Returns the values of the flags that were given, by their options' names."""
    chosen = {}
    for parameter, value in typed.items():
        if value in (None, (), False):
            continue
        option = BY_NAME[parameter.removeprefix(_PREFIX)]
        if option.flags.startswith("--no-"):
            value = False
        try:
            chosen[option.name] = option.kind.parse(value)
        except ConfigError:
            raise
        except ValueError as error:
            raise ConfigError([f"{option.flags.split()[0]}: {error}"]) from None
    return chosen


def as_arguments(typed: Mapping[str, Typed], options: Sequence[Option]) -> list[str]:
    """Returns the command-line arguments that repeat these options as they were typed."""
    arguments = []
    for option in options:
        flag, value = option.flags.split()[0], typed.get(_PREFIX + option.name)
        if value is True:
            arguments.append(flag)
        elif value:
            for each in [value] if isinstance(value, str) else value:
                arguments += [flag, each]
    return arguments


def _flag(option: Option) -> Callable[[F], F]:
    names, kind = (*option.flags.split(), _PREFIX + option.name), option.kind
    if kind.json_type is bool:
        return click.option(*names, is_flag=True, help=option.help)
    if kind.choices:
        return click.option(*names, type=click.Choice(kind.choices, case_sensitive=False), help=option.help)
    return click.option(
        *names,
        type=click.Path() if kind.metavar == "FILE" else str,
        metavar=kind.metavar,
        multiple=kind.json_type is list,
        help=option.help,
    )
