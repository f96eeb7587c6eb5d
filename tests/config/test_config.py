import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlerd.config.load import load
from crawlerd.config.values import go_duration
from crawlerd.errors import ConfigError
from tests.support import ROOT

BARE = """\
catalogCrawler:
  id: catalogcrawler
  config:
    dbDsn: "postgres://crawl:secret@db/crawl"
    discoveryPushUrl: "http://discovery:8080/push"
    networks: "a/b, c/d,"
    maxAttempts: "5"
"""
ADAPTER = """\
appName: ds-adapter
log: {level: warn}
http: {port: 8090, timeout: {read: 30}}
plugins:
  cache: {id: cache}
  registry: {id: dediregistry, config: {timeout: 10, retry_max: "3", cacheTTL: 1m30s, registryName: old}}
  crawler:
    id: catalogcrawler
    config: {discoveryPushUrl: "http://discovery/push", networks: [a/b], maxParkCount: "0"}
modules:
  - {name: other, handler: {type: std, plugins: {registry: {id: registry}}}}
  - {name: anything, path: /sync, handler: {type: catalogCrawl, authDisabled: true}}
"""


@pytest.fixture
def read(tmp_path):
    def read(text, env=None, **flags):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(str(tmp_path / "c.yaml"), env or {}, **flags)

    return read


def test_the_bare_layout_is_read(read):
    settings, warnings = read(BARE)
    assert (settings.networks, settings.max_attempts, settings.park_limit) == (("a/b", "c/d"), 5, 48)
    assert (settings.listen, settings.crawl_path, warnings) == (("127.0.0.1", 8080), "/crawl/", [])
    assert "secret" not in repr(settings)


def test_the_adapter_layout_is_read(read):
    settings, _ = read(ADAPTER)
    assert (settings.listen, settings.crawl_path, settings.auth_disabled) == (("", 8090), "/sync/", True)
    assert (settings.registry_timeout, settings.registry_cache_ttl, settings.park_limit) == (10, 90, 48)
    assert settings.log_level == "warning"
    assert read(ADAPTER.partition("modules:")[0])[0].crawl_path == ""


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + BARE.replace("\n", "\r\n").encode(),
        BARE.encode("utf-16"),
        BARE.replace('"5"', "5") + "    bppUri: null\n    staticIndexUrls:\n    fetchTimeoutSeconds: 0\n",
        BARE.replace("dbDsn", "DBDSN").replace("catalogCrawler:", "catalogcrawler:"),
        "---\n" + BARE.replace('"a/b, c/d,"', "[a/b, null, c/d]") + "---\n",
    ],
)
def test_a_file_is_read_as_people_save_it(read, saved):
    assert read(saved) == read(BARE)


def test_flags_beat_the_environment_which_beats_the_file(read):
    env = {
        "CRAWLERD_MAX_ATTEMPTS": "7",
        "CRAWLERD_WORKERS": "2",
        "DATABASE_URL": "postgres://other",
        "LOG_LEVEL": "",
    }
    settings, _ = read(BARE, env | {"CRAWLER_PER_HOST_DELAY": "1.5s", "HTTP_API_KEY": "k"}, workers=3)
    assert (settings.max_attempts, settings.workers, settings.web_per_host_delay, settings.api_key) == (
        7,
        3,
        1.5,
        "k",
    )
    assert "secret" in settings.db_dsn
    assert load(None, env)[0].db_dsn == "postgres://other"


def test_secrets_come_from_files_and_credentials(read, tmp_path):
    (tmp_path / "apiKey").write_text("from-credential\n")
    (tmp_path / "dsn").write_text("postgres://from-file\r\n")
    settings, _ = read(
        BARE, {"CREDENTIALS_DIRECTORY": str(tmp_path), "CRAWLERD_DB_DSN_FILE": str(tmp_path / "dsn")}
    )
    assert (settings.api_key, settings.db_dsn) == ("from-credential", "postgres://from-file")


def test_all_bad_values_are_reported_together(read):
    with pytest.raises(ConfigError) as caught:
        read(BARE.replace('"5"', "five") + "    proxyUrl: ftp://u:hunter2@x\n", {"CRAWLER_CONCURRENCY": "0"})
    assert [line.partition(":")[0] for line in caught.value.problems] == [
        "maxAttempts",
        "proxyUrl",
        "CRAWLER_CONCURRENCY",
    ]
    assert "hunter2" not in str(caught.value)


def test_a_harmless_slip_gives_a_warning(read):
    settings, warnings = read(
        BARE + "    maxAtempts: 3\n    allowPrivateHosts: True\n", {"CRAWLER_HOST_RATE": "x"}
    )
    assert not settings.allow_private_hosts
    assert warnings[0] == "unknown key maxAtempts; did you mean maxAttempts?"
    assert [line.partition(":")[0] for line in warnings[1:]] == ["allowPrivateHosts", "CRAWLER_HOST_RATE"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BARE + "    maxAttempts: 6\n", "line 8: not valid YAML: the key maxAttempts is given twice"),
        (BARE.replace('crawl"', "crawl"), "not valid YAML"),
        ("[" * 5000, "nests deeper"),
        ("dbDsn: x", "neither a catalogCrawler block"),
        (BARE.replace("discoveryPushUrl", "pushUrl"), "discoveryPushUrl: required"),
        (
            ADAPTER.replace("id: dediregistry, config: {", "id: registry, config: {url: 'http://r', "),
            "cannot list",
        ),
        (ADAPTER.replace("registryName", "allowedParentNamespaces"), "use allowedNetworkIDs"),
        (ADAPTER.replace("  registry: {id: dedi", "  other: {id: dedi"), "plugins.registry: required"),
        (ADAPTER.replace("  crawler:", "  other:"), "plugins.crawler: required"),
        (b"caf\xe9: 1", "not UTF-8"),
    ],
)
def test_refusals_name_the_cause_and_no_secret(read, text, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        read(text)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("name", ["crawlerd.yaml", "onix-adapter.yaml"])
def test_the_examples_load_cleanly(name):
    settings, warnings = load(str(ROOT / "config" / name), {})
    assert (settings.syncs_catalogs, warnings) == (True, [])


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 999))
def test_durations_are_read_as_go_reads_them(hours, minutes, millis):
    assert go_duration(f"{hours}h{minutes}m{millis}ms") == pytest.approx(
        hours * 3600 + minutes * 60 + millis / 1000
    )


@pytest.mark.parametrize("text", ["30", "1d", "", "s", "1 s", "--1s", "9" * 30 + "h"])
def test_what_go_refuses_as_a_duration(text):
    with pytest.raises(ValueError, match="expected a duration"):
        go_duration(text)
