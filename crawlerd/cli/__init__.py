"""The `crawlerd` command. Subcommands are imported by name when they are used, which keeps start-up quick."""

import gc
import sys
from importlib import import_module
from typing import Any

import click

from crawlerd import __version__
from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.text import printable

_COMMANDS = {
    "demo": "crawlerd.workers.demo:demo",
    "sync": "crawlerd.workers.commands:sync",
    "serve": "crawlerd.workers.commands:serve",
    "crawl": "crawlerd.cli.crawl:crawl",
    "runs": "crawlerd.cli.runs:list_or_delete",
    "check": "crawlerd.cli.check:check",
    "status": "crawlerd.cli.status:status",
    "audit": "crawlerd.cli.audit:audit",
    "history": "crawlerd.cli.history:history",
    **{
        name: f"crawlerd.cli.operate:{name}"
        for name in ("retry", "resync", "block", "unblock", "approve", "release", "reset")
    },
    "export": "crawlerd.cli.export:export",
    "import-onix": "crawlerd.cli.import_onix:import_onix",
    "doctor": "crawlerd.cli.doctor:doctor",
    "apply": "crawlerd.cli.operate:apply",
    "migrate": "crawlerd.cli.operate:migrate",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(module), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # Imports and parsed JSON create no cycles, so frequent collections would find nothing.
        gc.set_threshold(50_000, 20, 20)
        try:
            return super().invoke(ctx)
        except CrawlerdError as error:
            for line in str(error).splitlines():
                click.echo(f"crawlerd: {printable(line)}", err=True)
            sys.exit(2 if isinstance(error, ConfigError) else 1)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="crawlerd")
def main() -> None:
    """Keeps a Beckn Discovery service equal to what publishers signed, and crawls the web politely.

    Start with `crawlerd demo`. Exit codes: 0 all well, 1 something failed or was refused, 2 bad usage or
    configuration.
    """
