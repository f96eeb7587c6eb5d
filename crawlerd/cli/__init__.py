"""The `crawlerd` command. Subcommands are imported by name when they are used, which keeps start-up quick."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from crawlerd import __version__
from crawlerd.errors import ConfigError, CrawlerdError, shortage
from crawlerd.text import printable

# Each command's function, and its line in `crawlerd --help`, which therefore imports none of them.
_COMMANDS = {
    "demo": ("workers.demo:demo", "Sync, edit, tamper and repair on a sandbox network."),
    "sync": ("workers.commands:sync", "Sync every catalog once, then exit."),
    "serve": ("workers.commands:serve", "Run the daemon: catalog sync, web crawling and the API."),
    "crawl": ("cli.crawl:crawl", "Crawl web sites politely, following links."),
    "runs": ("cli.runs:list_or_delete", "List the durable web runs and datasets, or delete one."),
    "keygen": ("cli.publish:keygen", "Make a publisher's signing key."),
    "publish": ("cli.publish:publish", "Sign a table or a catalog into a folder to upload."),
    "check": ("cli.check:check", "Verify a publisher's files, as the daemon would."),
    "status": ("cli.status:status", "Show whether buyers see each catalog, and if not, why."),
    "explain": ("cli.explain:explain", "Say why buyers cannot see a seller's goods."),
    "audit": ("cli.audit:audit", "Compare what Discovery shows with what it acknowledged."),
    "history": ("cli.history:history", "Show each revision, push and operator's act."),
    "retry": ("cli.operate:retry", "Try parked, abandoned and refused catalogs again."),
    "resync": ("cli.operate:resync", "Push again, after Discovery lost data."),
    "block": ("cli.operate:block", "Hide catalogs, a provider or a whole publisher."),
    "unblock": ("cli.operate:unblock", "Undo a block or a release."),
    "approve": ("cli.operate:approve", "List or approve the takedowns that the brake holds."),
    "release": ("cli.operate:release", "Free an id: wipe and block the catalog that holds it."),
    "reset": ("cli.operate:reset", "Accept lower versions from a publisher, once."),
    "erase": ("cli.operate:erase", "Wipe, delete and block a publisher."),
    "export": ("cli.export:export", "Write catalogs or a stored web run as files."),
    "import-onix": ("cli.import_onix:import_onix", "Take over the cursors of the Go crawler."),
    "doctor": ("cli.doctor:doctor", "Check a configuration and the services that it names."),
    "apply": ("cli.operate:apply", "Put a file's target and scope in force for every node."),
    "console": ("cli.access:console", "Print a link that signs in to the console."),
    "networks": ("cli.access:outside_networks", "Approve or remove a network that a trigger admitted."),
    "backup": ("cli.backup:backup", "Write the whole database to a file."),
    "restore": ("cli.backup:restore", "Replace the whole database with a backup."),
    "migrate": ("cli.operate:migrate", "Bring the database's schema up to date."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(import_module(f"crawlerd.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # Imports and parsed JSON create no cycles, so frequent collections would find nothing.
        gc.set_threshold(50_000, 20, 20)
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except BrokenPipeError:
            raise
        except (OSError, MemoryError) as error:
            click.echo(f"crawlerd: {printable(str(shortage(error) or error))}", err=True)
            # What stdout still buffers would fail again at exit, with a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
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
