"""An open page never shows old news as current. These tests share one browser."""

import os
import signal

import pytest
from selenium.webdriver.common.by import By

from tests.relay import Relay
from tests.support import goods, page, wait_for
from tests.web.console.test_console import open_browser

ID = "mill.example/flour"
IN_SYNC = "Everything is in sync"


@pytest.fixture(scope="module")
def shared_browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    yield shared_browser
    shared_browser.get("about:blank")
    assert [each for each in shared_browser.get_log("browser") if each["source"] == "javascript"] == []


def text_of(browser):
    return browser.find_element(By.TAG_NAME, "body").text


def test_the_state_is_unknown_while_the_database_or_the_node_is_away(world, browser):
    world.publisher("mill.example").publish(goods(ID))
    with Relay(world.database.dsn.main) as relay:
        daemon = world.daemon(dbDsn=relay.dsn)
        browser.get(daemon.sign_in_link())
        browser.shows(IN_SYNC)
        browser.shows("No audit is set up")

        web = daemon.family()
        for pid in web:
            os.kill(pid, signal.SIGSTOP)
        try:
            browser.shows("The state is unknown: the node has not answered")
            assert IN_SYNC not in text_of(browser)
            assert "what was true at" in text_of(browser)
        finally:
            for pid in web:
                os.kill(pid, signal.SIGCONT)
        wait_for(lambda: "unknown" not in text_of(browser))

        relay.refuses = True
        relay.cut()
        browser.shows("The state is unknown: database unavailable")
        assert IN_SYNC not in text_of(browser)
        browser.refresh()
        browser.shows("at least. This page keeps asking")
        relay.refuses = False
        browser.shows(IN_SYNC)
        daemon.stop()
        browser.shows("the node cannot be reached")


def test_a_page_updates_in_place_fits_a_phone_and_keeps_its_session(world, browser, host):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    daemon = world.daemon(apiKey="secret", indexIntervalSeconds=1)
    browser.get(daemon.url)
    browser.press("key", "secret")
    # To a browser, another address is another site.
    browser.get(page(host, "/", daemon.url + "/console").replace("127.0.0.1", "127.0.0.2"))
    browser.find_element(By.TAG_NAME, "a").click()
    browser.shows(IN_SYNC)

    def break_catalog(name):
        world.host.put(world.path(mill.publish(goods(name))["baseline"]), "tampered")

    phone = {"width": 360, "height": 400, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    mill.auto_index = False
    for name, selector, count in [("mill.example/z", ".tiles a", 1), ("mill.example/a", "#failures td a", 2)]:
        focused = browser.find_element(By.CSS_SELECTOR, selector)
        browser.execute_script("arguments[0].focus(); scrollTo(0, 150)", focused)
        break_catalog(name)
        mill.write_index()
        browser.shows(f"Not everything is in sync: {count} problem")
        assert browser.switch_to.active_element == focused
        assert browser.execute_script("return scrollY") >= 100
    assert focused.text == "mill.example/z"

    for address in (focused.get_attribute("href"), daemon.url + "/console/failures"):
        browser.get(address)
        browser.shows("digest_mismatch")
        edges = (
            "return [...document.querySelectorAll('nav a, td, dd')].map(e => e.getBoundingClientRect().right)"
        )
        assert max(browser.execute_script(edges)) <= phone["width"]
    assert browser.find_element(By.CSS_SELECTOR, "[data-label=Cause]").size["width"] > 280
    assert len({each.location["y"] for each in browser.find_elements(By.CSS_SELECTOR, "header nav a")}) == 1
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
