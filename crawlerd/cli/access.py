"""`crawlerd console` and `crawlerd networks`, which decide who gets in."""

import click

from crawlerd.catalog.admin import acts
from crawlerd.catalog.admin.repairs import Grounds
from crawlerd.catalog.poll import networks
from crawlerd.catalog.selection import Selection, nearest
from crawlerd.cli import common
from crawlerd.db import operator_key
from crawlerd.db.sql import Queryable
from crawlerd.errors import CrawlerdError


@click.command(epilog=common.example("crawlerd console --config crawlerd.yaml"))
@common.config_option
@click.option("--url", metavar="URL", help="Where your browser reaches the node. Default: httpAddr.")
@click.option("--show-key", is_flag=True, help="Print the key itself, for `Authorization: Bearer`.")
def console(config: str | None, url: str | None, show_key: bool) -> None:
    """Print a link that signs in to the console. It works for five minutes."""
    settings = common.load_settings(config)
    with common.open_database(settings, "read") as database:
        key = operator_key.of(database, settings)
    host, port = settings.listen
    address = f"127.0.0.1:{port}" if host in ("", "0.0.0.0", "::") else settings.http_addr
    base = (url or f"http://{address}").rstrip("/").removesuffix("/console")
    common.say(key if show_key else f"{base}/console/sign-in?token={operator_key.new_token(key, 'link')}")


@click.command("networks", epilog=common.example("crawlerd networks --remove other.example/prod"))
@common.config_option
@click.option("--approve", metavar="ID", help="Keep this network's sellers.")
@click.option("--remove", metavar="ID", help="Take this network's sellers off sale.")
def outside_networks(config: str | None, approve: str | None, remove: str | None) -> None:
    """List the networks that are not configured and whose sellers a trigger admitted, or decide on one."""
    if approve and remove:
        raise click.UsageError("give --approve or --remove, not both")
    name = approve or remove

    def decide(db: Queryable, _: Selection) -> int:
        known = [each.id for each in networks.outside(db)]
        if name not in known:
            raise CrawlerdError(f"no trigger has admitted the network {name}{nearest(name or '', known)}")
        if remove:
            return networks.remove(db, remove)
        networks.approve(db, name)
        return 0

    with common.open_database(common.load_settings(config), "write" if name else "read") as database:
        if name:
            act = acts.Act(
                "networks", common.operator(), Grounds(f"{name} was {'removed' if remove else 'approved'}")
            )
            count = database.transact(lambda db: acts.perform(db, act, Selection(), decide))
            common.say(f"{act.grounds.reason}; {common.counted(count, 'catalog')} to be hidden.")
            return
        found = networks.outside(database)
    for each in found:
        state = "approved" if each.approved else "waits for --approve or --remove"
        common.say(f"{each.id}: {common.counted(each.sellers, 'seller')}, {state}")
    if not found:
        common.say("Every network with sellers is configured.")
