import pytest

from crawlerd.cli import main
from tests.support import crawlerd


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [(["--help"], {"psycopg", "ssl"}), (["status", "--help"], {"ada_url", "falcon"})],
)
def test_a_command_imports_only_what_it_uses(arguments, unused):
    timings = crawlerd(*arguments, PYTHONPROFILEIMPORTTIME=1).stderr
    imported = {line.rpartition("|")[2].strip() for line in timings.splitlines()}
    assert "click" in imported
    assert not unused & imported


def test_every_listed_command_loads():
    assert all(main.get_command(None, name).help for name in main.list_commands(None))
