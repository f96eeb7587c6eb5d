"""An empty file, as a failed export or mount leaves, does not change the database or the settings in silence."""

import pytest

from crawlerd.config.load import load
from crawlerd.errors import ConfigError
from tests.support import crawlerd, page


@pytest.fixture
def empty(tmp_path):
    (tmp_path / "empty").write_text("\n")
    return str(tmp_path / "empty")


def test_an_empty_file_for_the_database_is_refused_and_an_empty_key_stays_unset(empty):
    with pytest.raises(ConfigError, match=r"dbDsn: .*empty is empty"):
        load(None, {"CRAWLERD_DB_DSN_FILE": empty})
    assert not load(None, {"CRAWLERD_API_KEY_FILE": empty})[0].api_key


def test_an_empty_config_file_is_a_warning(empty):
    assert load(empty, {})[1] == [f"{empty} holds no settings"]


def test_an_empty_cookies_file_is_a_warning(empty, host):
    done = crawlerd("crawl", page(host, "/", text="Home"), "--allow-private-hosts", "--cookies", empty)
    assert "holds no cookie" in done.stderr
