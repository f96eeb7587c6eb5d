import os

import pytest
import trustme
from psycopg.conninfo import make_conninfo

from crawlerd.db.database import Database, DatabaseUnavailable, Dsn
from crawlerd.db.embedded import throwaway_cluster
from tests.support import reserved_port, wait_for

SETTINGS = "SELECT current_setting('search_path') a, current_setting('timezone') b, current_setting('lock_timeout') c"


def test_the_keys_of_pgx_work_in_both_forms(dsn):
    extra = {
        "search_path": "a, public",
        "timezone": "Asia/Kolkata",
        "lock_timeout": "9000",
        "pool_max_conns": "4",
    }
    pairs = " ".join(f"{key}='{value}'" for key, value in extra.items())
    with Database(Dsn(f"{dsn} {pairs} default_query_exec_mode=simple_protocol")) as database:
        assert tuple(database.rows(SETTINGS)[0]) == ("a, public", "Asia/Kolkata", "9s")
    url = Dsn("postgres://u:p@h/d?sslmode=disable&search_path=a%2C+public&pool_max_conns=4").main
    assert url == make_conninfo("postgres://u:p@h/d?sslmode=disable", options="-csearch_path=a,\\ public")


def test_sessions_behind_a_pooler_are_read_committed(dsn):
    serializable = make_conninfo(dsn, options="-cdefault_transaction_isolation=serializable")
    with Database(Dsn(serializable, dsn)) as database:
        assert database.rows("SHOW transaction_isolation")[0][0] == "read committed"


@pytest.mark.slow
def test_verify_full_trusts_ca_file(tmp_path):
    authority, port = trustme.CA(), reserved_port()
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    with throwaway_cluster() as (cluster, _):
        data = cluster._data
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(data / "both.pem")
        os.chown(data / "both.pem", data.stat().st_uid, -1)
        (data / "both.pem").chmod(0o600)
        cluster.stop()
        cluster._options = ["listen_addresses = '127.0.0.1'", f"port = {port}", "ssl = on"]
        cluster._options += ["ssl_cert_file = 'both.pem'", "ssl_key_file = 'both.pem'"]
        cluster.start()
        for keys in ("sslmode=verify-full", "sslrootcert=system"):
            url = f"postgres://crawlerd@127.0.0.1:{port}/postgres?{keys}"
            with Database(Dsn(url, ca_file=str(ca_file))) as database:
                assert wait_for(
                    lambda: database.rows("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")[0].ssl
                )
            with pytest.raises(DatabaseUnavailable, match="certificate verify failed"):
                Database(Dsn(url)).wait_until_ready(0)
