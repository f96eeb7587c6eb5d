"""The console, in a real browser where the browser matters."""

import html
import os
import re
from contextlib import suppress

import pytest
from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from crawlerd.db import operator_key
from crawlerd.sandbox.server import Reply
from tests.support import goods, page, program, wait_for

ID = "mill.example/flour"
HOSTILE = "mill.example/\"'><img src=x onerror=document.title='run'>\0\u202e"
HTML = {"Accept": "text/html"}


class Browser(webdriver.Chrome):
    def shows(self, text):
        def is_there():
            with suppress(WebDriverException):  # between two pages
                return text in self.find_element(By.TAG_NAME, "body").text

        wait_for(is_there)

    def press(self, label, *typed):
        """Reaches a control with Tab alone, types, and presses Enter."""
        find = "const e = document.activeElement; return e.name || (e.matches('a, button') ? e.textContent.trim() : '')"
        for _ in range(80):
            if self.execute_script(find) == label:
                self.execute_script("window.isOld = true")
                ActionChains(self).send_keys(*typed, Keys.ENTER).perform()
                return wait_for(
                    lambda: self.execute_script("return !window.isOld && document.readyState == 'complete'")
                )
            ActionChains(self).send_keys(Keys.TAB).perform()
        pytest.fail(f"Tab never reaches {label}")


def open_browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    quiet = "gpu quic background-networking component-update sync dev-shm-usage"
    for flag in (
        "--headless",
        "--no-first-run",
        "--window-size=1200,900",
        *(f"--disable-{each}" for each in quiet.split()),
    ):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return Browser(options, webdriver.ChromeService(program("chromedriver")))


@pytest.fixture
def browser():
    with open_browser() as browser:
        yield browser
        errors = [each for each in browser.get_log("browser") if each["level"] == "SEVERE"]
        assert [each for each in errors if each["source"] != "network"] == []


def test_find_out_why_a_catalog_is_missing_and_repair_it_by_keyboard(world, browser):
    path = world.path(world.publisher("mill.example").publish(goods(ID))["baseline"])
    world.host.routes[path] = lambda request: Reply(200, b"tampered")
    daemon = world.daemon(apiKey="secret")
    browser.get(daemon.url + "/console")
    browser.press("key", "wrong")
    browser.shows("not this crawler's API key")
    browser.press("key", "secret")
    browser.shows("digest_mismatch")
    browser.shows("Not everything is in sync: 1 problem")
    browser.press(ID)
    browser.shows("parked")
    del world.host.routes[path]
    browser.press("Retry")
    browser.shows("Discovery has it on sale")
    world.discovery.lose_everything()
    browser.press("Resync")
    wait_for(lambda: world.holds(goods(ID)))
    history = world.run("history", "--catalog", ID).stdout
    assert "retry by the console" in history
    assert "resync by the console" in history
    browser.press("Overview")
    browser.shows("Everything is in sync")
    browser.press("Sign out")
    browser.shows("API key")


def test_outside_text_stays_text_in_both_themes(world, browser):
    mill = world.publisher("mill.example")
    world.host.put(world.path(mill.publish(goods(HOSTILE))["baseline"]), "tampered")
    world.sync()
    daemon, [(row_id,)] = world.daemon(), world.sql("SELECT id::text FROM crawlerd.catalog")
    browser.get(daemon.sign_in_link())
    backgrounds = set()
    for path, theme in [
        ("", "light"),
        ("/catalogs?node=mill.example&q=img", "dark"),
        (f"/catalogs/{row_id}", "dark"),
    ]:
        browser.execute_cdp_cmd(
            "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": theme}]}
        )
        browser.get(f"{daemon.url}/console{path}")
        browser.shows("<img src=x onerror=document.title='run'>\\x00\\u202e")
        assert browser.find_elements(By.TAG_NAME, "img") == []
        backgrounds.add(browser.find_element(By.TAG_NAME, "body").value_of_css_property("background-color"))
    assert len(backgrounds) == 2
    policy = daemon.get("/console").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_a_page_of_another_origin_cannot_act(world, browser, host):
    daemon = world.daemon()
    form = (
        f'<form method=post action="{daemon.url}/console/runs"><input name=seeds value="{host.url}"></form>'
    )
    browser.get(page(host, "/", text=form))
    browser.press("seeds")
    browser.shows("a page of another origin")
    assert daemon.post("/console/runs", "seeds=x.example", headers={"Origin": host.url}).status == 403
    assert daemon.get("/v1/runs").json() == {"runs": []}


def test_a_session_opens_only_the_console(world, monkeypatch):
    daemon = world.daemon(apiKey="secret")

    def status(path, key="secret", seconds=60):
        monkeypatch.setitem(operator_key.SECONDS, "session", seconds)
        cookie = operator_key.new_token(key, "session")
        return daemon.get(path, headers={"Cookie": f"crawlerd_session={cookie}"}).status

    assert [
        status("/console"),
        status("/v1/runs"),
        status("/console", "old"),
        status("/console", seconds=-1),
    ] == [200, 401, 401, 401]
    reply = daemon.post("/console/sign-in", "key=secret&wanted=//evil.example")
    assert reply.headers["Location"] == "/console"
    assert all(word in reply.headers["Set-Cookie"] for word in ("HttpOnly", "SameSite=Lax", "Path=/console"))
    assert "secret" not in reply.headers["Set-Cookie"]


def test_without_api_key_the_console_needs_the_link_and_signing_out_ends_the_session(world):
    daemon, other = world.daemon(), world.daemon()
    daemon.signs_in = other.signs_in = False
    assert daemon.get("/console").status == daemon.post("/console/publisher/block?node=a", "").status == 401
    link = daemon.sign_in_link().removeprefix(daemon.url)
    assert "Set-Cookie" not in daemon.get(link[:-4] + "0000").headers
    assert (
        daemon.get("/console", headers={"Cookie": f"crawlerd_session={link.partition('=')[2]}"}).status == 401
    )
    session = {"Cookie": daemon.get(link).headers["Set-Cookie"].partition(";")[0]}
    assert other.get("/console", headers=session).status == 200
    daemon.post("/console/sign-out", "", headers=session)
    assert other.get("/console", headers=session).status == 401


@pytest.mark.parametrize("section", ["catalogs", "publishers"])
def test_search_and_paging(world, section):
    for number in range(120):
        world.publisher(f"shop{number}.example").publish(goods(f"shop{number}.example/c", 1))
    world.sync()
    daemon = world.daemon()

    def found(path):
        text = daemon.get(path, headers=HTML).data.decode()
        following = re.search('rel="next" href="([^"]+)"', text)
        return re.findall(r">shop([0-9]+)\.example<", text) + (
            found(html.unescape(following[1]).partition("#")[0]) if following else []
        )

    assert sorted(map(int, found(f"/console/{section}"))) == list(range(120))
    assert sorted(map(int, found(f"/console/{section}?q=SHOP11"))) == [11, *range(110, 120)]
    assert found(f"/console/{section}?q=%25") == found(f"/console/{section}?q=%00") == []
    assert {
        daemon.get(f"/console/{path}/x", headers=HTML).status for path in ("catalogs", "runs", "static")
    } == {404}
