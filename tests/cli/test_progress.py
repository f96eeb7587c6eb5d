"""What the long commands show on a terminal while they work."""

import os
import pty
import re
import subprocess
from contextlib import contextmanager, suppress

from tests.support import COMMAND, environment, goods, page, wait_for


@contextmanager
def on_a_terminal(*arguments):
    """Yields a function that gives all that the command has drawn so far, without its control sequences."""
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    drawn = bytearray()

    def shown():
        with suppress(BlockingIOError):
            drawn.extend(os.read(screen, 65536))
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", drawn.decode(errors="replace"))

    command, env = [*COMMAND, *map(str, arguments)], environment(TERM="xterm", COLUMNS=120)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=env) as process:
        try:
            yield shown
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)


def test_sync_counts_catalogs_while_one_still_hangs(world):
    world.publisher("mill.example").publish(goods("mill.example/flour"))
    slow = world.publisher("slow.example").publish(goods("slow.example/c"))
    world.host.routes[world.path(slow["baseline"])] = world.host.hang
    with on_a_terminal("sync", "--config", world.config()) as shown:
        assert wait_for(lambda: re.search(r"Syncing .* 1/2 ", shown()))


def test_crawl_counts_pages_while_one_still_hangs(host):
    seed = page(host, "/", "/slow")
    host.routes["/slow"] = host.hang
    with on_a_terminal("crawl", seed, "--allow-private-hosts", "--delay", "0") as shown:
        assert wait_for(lambda: re.search(r"Crawling .* 1/2 .* 1 pages, 0 skipped, 0 failed", shown()))
