import os
import secrets
import tempfile
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from crawlerd.sandbox.network import NETWORK
from tests.relay import Relay
from tests.support import accepts, crawlerd, goods, page, program, reserved_port, running, wait_for

ID = "mill.example/flour"


def test_a_role_that_owns_only_a_ready_made_schema(world, empty_dsn):
    role = f"crawlerd_{secrets.token_hex(4)}"
    limited = make_conninfo(empty_dsn, user=role, password="test")
    world.publisher("mill.example").publish(goods(ID))
    with psycopg.connect(empty_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'test'")
        try:
            advice = crawlerd("migrate", DATABASE_URL=limited, expect=1).stderr
            admin.execute(advice.partition("Have an administrator run: ")[2])
            world.run("sync", "--dry-run", CRAWLERD_DB_DSN=limited)
            world.run("sync", CRAWLERD_DB_DSN=limited)
        finally:
            admin.execute(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}")
    world.assert_holds(goods(ID))


@pytest.fixture
def pooled_dsn(dsn):
    command, port, server = program("pgbouncer"), reserved_port(), conninfo_to_dict(dsn)
    with Relay(dsn) as relay, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        upstream = {name: server[name] for name in ("dbname", "user", "password") if name in server}
        upstream |= {"host": "127.0.0.1", "port": conninfo_to_dict(relay.dsn)["port"]}
        (config := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\npooled = {make_conninfo(**upstream)}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
        )
        config.parent.chmod(0o755)
        with running(command, config, user="nobody" if os.geteuid() == 0 else None):
            wait_for(lambda: accepts(port))
            yield f"host=127.0.0.1 port={port} dbname=pooled user=anyone"


def test_behind_transaction_pooling(world, pooled_dsn):
    mill = world.publisher("mill.example")
    world.keys |= {
        "dbDsn": pooled_dsn,
        "dbDirectDsn": world.database.dsn.main,
        "webPrivateHosts": "127.0.0.1",
    }
    nodes = [world.daemon() for _ in range(2)]
    for count in (1, 2):
        contents = [goods(f"c{number}", count) for number in range(30)]
        for content in contents:
            mill.publish(content)
        nodes[0].post("/crawl/trigger", {"networkId": NETWORK})
        wait_for(lambda contents=contents: all(map(world.holds, contents)))
    assert nodes[1].post("/v1/fetch", {"url": page(world.host, "/")}).json()["outcome"] == "fetched"
    assert sum(node.metric("crawler_leader", duty="catalog") for node in nodes) == 1
    assert "0 pushed" in world.run("sync", "--dry-run").stdout
    with psycopg.connect(pooled_dsn, autocommit=True) as other_client:
        assert other_client.execute("SHOW enable_seqscan").fetchone() == ("on",)
