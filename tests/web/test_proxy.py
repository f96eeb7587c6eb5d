"""A node behind real nginx, with the shipped file and with a bare proxy_pass."""

import re
from contextlib import contextmanager

import pytest
import urllib3
from selenium.webdriver import Keys

from crawlerd.config.load import load
from crawlerd.errors import ConfigError
from crawlerd.web.openapi import describe
from tests.support import ROOT, accepts, page, program, reserved_port, running, wait_for
from tests.web.console.test_console import open_browser

KEY = {"Authorization": "Bearer secret"}


@contextmanager
def nginx(folder, daemon):
    """Yields the URLs of the shipped public and operators' servers, and of a bare proxy_pass."""
    public, operators, bare = reserved_port(), reserved_port(), reserved_port()
    shipped = (ROOT / "config" / "nginx.conf").read_text()
    for theirs, ours in {
        "server 127.0.0.1:8080;": f"server {daemon.url.removeprefix('http://')};",
        "listen 80;": f"listen 127.0.0.1:{public};",
        "listen 127.0.0.1:8081;": f"listen 127.0.0.1:{operators};",
    }.items():
        assert theirs in shipped
        shipped = shipped.replace(theirs, ours)
    paths = "".join(
        f"{name}_temp_path {folder};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}"
        f"http {{ access_log off; {paths}\n{shipped}"
        f"server {{ listen 127.0.0.1:{bare}; location / {{ proxy_pass {daemon.url}; }} }} }}"
    )
    with running(program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"):
        wait_for(lambda: accepts(bare))
        yield [f"http://127.0.0.1:{port}" for port in (public, operators, bare)]


def call(url, method="GET", **options):
    return urllib3.request(method, url, retries=False, redirect=False, **options)


def test_without_a_key_nothing_private_passes_a_proxy(world, tmp_path):
    daemon = world.daemon("--roles", "web")
    with nginx(tmp_path, daemon) as (_, operators, bare):
        for base in (bare, f"{operators}/crawlerd"):
            assert call(f"{base}/console").status == 401
            refused = call(f"{base}/v1/runs", "POST", json={"seeds": [world.host.url]})
            assert (refused.status, "CRAWLD_API_KEY" in refused.json()["error"]) == (403, True)
            assert call(f"{base}/readyz").status == 200
    for header in ("Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP", "Via"):
        assert daemon.get("/v1/runs", headers={header: "x"}).status == 403
    assert daemon.get("/v1/runs").json() == {"runs": []}


def test_the_public_server_has_only_the_publishers_routes(world, tmp_path):
    daemon = world.daemon("--roles", "web", apiKey="secret", authDisabled=True)
    with nginx(tmp_path, daemon) as (public, operators, bare):
        assert call(f"{public}/crawl/status?subscriberId=mill.example").status == 200
        others = [path for path in describe("/crawl/")["paths"] if not path.startswith("/crawl/")]
        for path in (*others, "/console", "/crawl/..%2Fv1/runs", "/crawl/%2e%2e/metrics"):
            reply = call(public + path, headers=KEY)
            assert (reply.status, b"nginx" in reply.data) == (404, True), path
        assert call(f"{bare}/v1/runs", headers=KEY).status == 200
        started = call(f"{operators}/crawlerd/v1/runs", "POST", json={"seeds": [world.host.url]}, headers=KEY)
        assert call(operators + started.headers["Location"], headers=KEY).status == 200
        assert call(f"{operators}/crawlerd/openapi.json", headers=KEY).json()["servers"] == [
            {"url": "/crawlerd"}
        ]
    for prefix in ("//evil.example", "/a/../b", "http://evil.example", "/a;Domain=x"):
        assert daemon.get("/console/", headers={**KEY, "X-Forwarded-Prefix": prefix}).status == 400


def test_the_console_works_over_plain_http_under_a_sub_path(world, host, tmp_path):
    daemon = world.daemon(apiKey="secret", webPrivateHosts="127.0.0.1")
    with nginx(tmp_path, daemon) as (_, operators, _), open_browser() as browser:
        console = f"{operators}/crawlerd/console"
        browser.get(f"{console}/runs")
        browser.press("key", "secret")
        assert browser.current_url == f"{console}/runs"
        browser.press("seeds", page(host, "/"), Keys.TAB)
        browser.shows("1 fetched")
        addresses = re.findall(r'(?:href|src|action)="([^"#]+)"', browser.page_source)
        assert {each.partition("/console")[0] for each in addresses} == {"/crawlerd"}
        assert re.search('aria-current="page">Web runs', browser.page_source)
        browser.press("Sign out")
        browser.shows("API key")

        # To a plain-HTTP name other than loopback, browsers send Origin and no Sec-Fetch-Site.
        def sign_in(origin):
            headers = {"Host": "ops.example:8081", "Origin": origin}
            return call(f"{console}/sign-in", "POST", body="key=secret", headers=headers)

        assert sign_in("http://ops.example:8081").headers["Location"] == "/crawlerd/console"
        assert sign_in("http://ops.example:9000").status == 403


def test_a_crawl_path_above_any_other_route_is_a_config_error():
    taken = {"/console/", "/console/runs/", "/a/../v1/", "/./"}
    for path in describe("")["paths"]:
        taken |= {path[: slash.end()] for slash in re.finditer("(?<=.)/", path)}
    assert {"/v1/", "/v1/runs/"} <= taken
    for path in taken - {"/v1/catalogs/"}:
        with pytest.raises(ConfigError, match="CRAWLERD_CRAWL_PATH: expected a path"):
            load(None, {"CRAWLERD_CRAWL_PATH": re.sub("[{}]", "", path)})
    for path in ("/", "/v1/catalogs/", "/consoles/"):
        assert load(None, {"CRAWLERD_CRAWL_PATH": path})[0].crawl_path == path
