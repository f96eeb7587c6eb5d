import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawlerd.config import onix
from crawlerd.config.load import load
from crawlerd.config.settings import Settings
from crawlerd.errors import ConfigError
from tests.support import ROOT

FILE = (ROOT / "config" / "onix-prototype.yaml").read_text()
EXPECTED = Settings(
    db_dsn="postgres://crawlerd:password@db.internal:5432/crawlerd",
    discovery_push_url="http://discovery.internal:8080/beckn/catalog/push",
    bpp_uri="https://crawler.ds.example/beckn",
    networks=("agri.example/prod", "agri.example/pilot"),
    dedi_registry_url="https://registry.example/dedi",
    index_interval_seconds=600,
    catalog_interval_seconds=90,
    fetch_timeout_seconds=2.5,
    max_fetch_bytes=5_000_000,
    max_decompressed_bytes=50_000_000,
    max_push_bytes=4_000_000,
    max_attempts=5,
    log_level="debug",
    registry_timeout=10,
    registry_retry_wait_min=0.1,
    http_addr=":8090",
)


@pytest.fixture
def read(tmp_path):
    def read(text, **environ):
        (tmp_path / "c.yaml").write_bytes(text.encode())
        return load(str(tmp_path / "c.yaml"), environ)

    return read


def with_keys(**keys):
    text = FILE
    for name, value in keys.items():
        text = re.sub(f"(?m)(CRAWLER_{name}):.*", f"CRAWLER_{name}: {value}", text)
    return text


@pytest.mark.parametrize(
    "saved",
    [FILE, "\ufeff" + FILE.replace("\n", "\r\n"), FILE.lower(), FILE.replace('"', "")],
    ids=["plain", "windows", "lower case", "unquoted"],
)
def test_every_key_is_read(read, saved):
    loaded, warnings = read(saved)
    assert loaded == EXPECTED
    assert [each.split()[0] for each in warnings] == ["CRAWLER_MERGE_ONLY", "CRAWLER_INDEX_URLS"]


@pytest.mark.parametrize("unset", ["null", "", '" "'])
def test_without_a_registry_url_the_indexes_count(read, unset):
    loaded, warnings = read(
        with_keys(REGISTRY_URL=unset, MERGE_ONLY=unset, ENABLED=unset, FETCH_TIMEOUT=unset)
    )
    assert loaded.static_index_urls == ("https://files.mill.example/index.json",)
    assert loaded.fetch_timeout_seconds == 30
    assert [each.split()[0] for each in warnings] == ["CRAWLER_NETWORK_IDS:"]


def test_variables_beat_the_file(read):
    loaded, _ = read(FILE, CRAWLER_DB_DSN="dbname=a", CRAWLER_MAX_ATTEMPTS="6", CRAWLERD_MAX_ATTEMPTS="7")
    assert (loaded.db_dsn, loaded.max_attempts) == ("dbname=a", 7)


def test_a_module_that_does_not_count_says_so(read):
    for text in (
        with_keys(ENABLED="false"),
        FILE + "catalogCrawler: {id: catalogcrawler}",
        FILE.partition("crawler:")[0],
    ):
        loaded, [warning] = read(text)
        assert loaded == Settings(http_addr=":8090")
        assert "the module of type crawl is ignored" in warning


@pytest.mark.parametrize(
    "slip", [("type: crawl", "type: crawler"), ("id: crawler\n          config", "conf")]
)
def test_a_slip_that_hides_the_block_is_named(read, slip):
    _, [warning] = read(FILE.replace(*slip))
    assert warning.startswith("modules.handler.plugins.crawler")


def test_keys_that_are_not_the_prototypes_are_read_or_warned_of(read):
    loaded, warnings = read(FILE + "            participantId: me\n            CRAWLER_NETWORK_ID: a/b\n")
    assert loaded.participant_id == "me"
    assert warnings[-1] == "unknown key CRAWLER_NETWORK_ID; did you mean CRAWLER_NETWORK_IDS?"


@pytest.mark.parametrize(
    "bad",
    [
        {"ENABLED": "maybe"},
        {"INDEX_INTERVAL": "300"},
        {"FETCH_TIMEOUT": "1ms"},
        {"FETCH_TIMEOUT": "[1s]"},
        {"MAX_PUSH_BYTES": "10MB"},
    ],
)
def test_a_bad_value_is_named(read, bad):
    with pytest.raises(ConfigError, match=f"CRAWLER_{next(iter(bad))}.*: expected"):
        read(with_keys(**bad))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 999), st.integers(0, 999), st.integers(0, 99_999))
def test_durations_become_seconds(hours, minutes, millis):
    found = onix.read(FILE, "c.yaml", {"CRAWLER_INDEX_INTERVAL": f"{hours}h{minutes}m{millis}ms"})
    _, seconds = found.values["index_interval_seconds"]
    assert float(seconds) == pytest.approx(hours * 3600 + minutes * 60 + millis / 1000)
