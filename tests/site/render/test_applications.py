"""Applications with routes, shadow roots and data of their own."""

import pytest

from crawlerd.sandbox.server import Reply
from crawlerd.site import crawl
from tests.support import page, program


@pytest.fixture
def rendered(host):
    program("chromium")

    def run(script, **options):
        page(
            host,
            "/",
            text=f"<body><div id=app></div><script>const show = t => app.innerHTML = t; {script}</script>",
        )
        found = crawl(
            host.url,
            allow_private_hosts=True,
            delay=0,
            render="auto",
            content="text",
            wait_for="#app p, #app:has(i)",
            **options,
        )
        return {each.url.removeprefix(host.url): each for each in found}

    return run


def test_routes_are_pages(rendered):
    pages = rendered(
        "show(`<p>At ${location.hash}</p><a href='#/a?id=x'></a><a href='#!b'></a><a href='#/'></a>`)"
    )
    assert {path: each.content.split() for path, each in pages.items()} == {
        "/": ["At"],
        "/#/a": ["At", "#/a"],
        "/#!b": ["At", "#!b"],
    }


def test_a_refused_post_is_named_and_an_allowed_one_is_sent(rendered, host):
    host.routes["/api"] = lambda request: Reply(401, b"Got " + request.body)
    script = "fetch('/api', {method: 'POST', body: 'rye'})"
    script += ".then(r => r.text(), () => 'Wrong').then(t => show(`<p>${t}`))"
    assert "--allow-post" in rendered(script)["/"].content_error
    allowed = rendered(script, allow_post=["/api$"])["/"]
    assert (allowed.content.strip(), allowed.content_error) == ("Got rye", "")


def test_text_and_links_in_a_shadow_root_are_found(rendered, host):
    page(host, "/inside", text="Inside")
    pages = rendered(
        "show('<i></i><div></div>'); app.lastChild.attachShadow({mode: 'open'}).innerHTML = 'Rye<a href=/inside>'"
    )
    assert ("Rye" in pages["/"].content, list(pages)) == (True, ["/", "/inside"])
