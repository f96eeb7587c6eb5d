import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, Daemon, environment, program

UNITS = sorted((ROOT / "systemd").glob("*.service"))


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_a_unit_is_valid_and_sandboxed(unit):
    def analyze(*arguments):
        done = subprocess.run([program("systemd-analyze"), *arguments, unit], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    assert "crawlerd" not in analyze("verify")
    assert (
        float(re.search(r"Overall exposure level.*: ([0-9.]+)", analyze("security", "--offline=true"))[1])
        <= 2.5
    )


def test_the_units_differ_only_in_their_roles():
    assert len(UNITS) == 3
    assert len({re.sub(r"Description=.*|--roles \S+", "", unit.read_text()) for unit in UNITS}) == 1


def test_a_unit_never_falls_back_to_the_embedded_database(tmp_path):
    for name in ("config", "dbDsn", "signingKey"):
        (tmp_path / name).write_text("\n")
    command = re.search("ExecStart=(.*)", UNITS[0].read_text())[1].replace(
        "${CREDENTIALS_DIRECTORY}", str(tmp_path)
    )
    env = environment(
        PATH=Path(sys.executable).parent, CREDENTIALS_DIRECTORY=tmp_path, CRAWLERD_EMBEDDED_DATABASE=1
    )
    done = subprocess.run(shlex.split(command), capture_output=True, text=True, env=env)
    assert (done.returncode, "dbDsn: required" in done.stderr) == (2, True)


def test_the_notify_protocol(dsn, tmp_path):
    (tmp_path / "dbDsn").write_text(dsn + "\n")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")  # an abstract address
        manager.settimeout(30)
        with Daemon(
            NOTIFY_SOCKET=f"@{manager.getsockname()[1:].decode()}", CREDENTIALS_DIRECTORY=tmp_path
        ) as daemon:
            assert manager.recv(100) == b"READY=1"
            assert daemon.get("/readyz").status == 200
            assert [manager.recv(100) for _ in range(2)] == [b"WATCHDOG=1"] * 2
            daemon.process.terminate()
            assert (
                next(said for said in iter(lambda: manager.recv(100), None) if said != b"WATCHDOG=1")
                == b"STOPPING=1"
            )
            assert daemon.process.wait(30) == 0
