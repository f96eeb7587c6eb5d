import re
import subprocess
import tempfile
from pathlib import Path

import pytest
import urllib3

from crawlerd.db.binaries import find_binaries
from tests.support import COMMAND, Daemon, crawlerd, environment, wait_for


@pytest.fixture
def state():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder, "a long name, with spaces" * 4)


def test_the_embedded_database_is_shared_and_stops_with_its_last_user(state):
    pid_file = state / "crawlerd" / "postgres" / "postmaster.pid"
    with Daemon(XDG_STATE_HOME=state) as daemon:
        assert daemon.logged("database: embedded")
        assert "up to date" in crawlerd("migrate", XDG_STATE_HOME=state).stdout
        assert daemon.get("/readyz").status == 200
        assert pid_file.exists()
    assert not pid_file.exists()
    assert "up to date" in crawlerd("migrate", XDG_STATE_HOME=state).stdout


def test_without_postgres_the_message_says_what_to_install(state, tmp_path):
    assert (find_binaries() / "initdb").exists()
    assert (
        "apt-get install"
        in crawlerd("migrate", XDG_STATE_HOME=state, CRAWLERD_POSTGRES_BIN=tmp_path, expect=1).stderr
    )


def test_the_demo_tells_its_story_whatever_the_environment_says():
    printed = crawlerd("demo", CRAWLERD_NETWORKS="elsewhere/x").stdout
    assert "refused mill.example/flour: digest_mismatch" in printed
    _, lost, found, pushed, repaired = printed.partition("\n5. ")[2].splitlines()[:5]
    assert lost == "   Discovery holds mill.example/flour: Oat flour 3.00"
    assert re.match("   crawlerd audit --repair: queued mill.example/flour: .*rye", found)
    assert "1 pushed" in pushed
    assert "Rye flour 2.90" in repaired


def test_the_demo_keeps_a_network_running_behind_the_console():
    command = [*COMMAND, "demo", "--serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment()) as demo:
        try:
            url = next(found[0] for line in demo.stdout if (found := re.search("http://.*/console", line)))
            link = re.search(r"http://\S+", next(demo.stdout))[0]
            session = {
                "Cookie": urllib3.request("GET", link, redirect=False).headers["Set-Cookie"].partition(";")[0]
            }
            wait_for(lambda: b"digest_mismatch" in urllib3.request("GET", url, headers=session).data)
        finally:
            demo.terminate()
        assert demo.wait(30) == 0
