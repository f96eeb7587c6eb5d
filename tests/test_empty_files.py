"""An empty file, as a failed export or mount leaves, never passes in silence."""

import pytest

from crawlerd.config.load import load
from crawlerd.errors import ConfigError
from tests.support import crawlerd, page


@pytest.fixture
def empty(tmp_path):
    (tmp_path / "empty").write_text("\n")
    return str(tmp_path / "empty")


def test_an_empty_secret_file_is_refused(empty, tmp_path):
    with pytest.raises(ConfigError, match=r"dbDsn: .*empty is empty"):
        load(None, {"CRAWLERD_DB_DSN_FILE": empty})
    config = tmp_path / "crawlerd.yaml"
    config.write_text(f"catalogCrawler: {{config: {{apiKeyFile: '{empty}'}}}}")
    with pytest.raises(ConfigError, match=r"apiKey: .*empty is empty"):
        load(str(config), {})


def test_an_empty_config_file_is_a_warning(empty):
    assert load(empty, {})[1] == [f"{empty} holds no settings"]


def test_an_empty_cookies_file_is_a_warning(empty, host):
    done = crawlerd("crawl", page(host, "/", text="Home"), "--allow-private-hosts", "--cookies", empty)
    assert "holds no cookie" in done.stderr
