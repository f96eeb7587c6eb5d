"""Requisites and structured data, on each engine."""

from crawlerd.sandbox.server import Reply
from crawlerd.site import Budget
from tests.support import gaps, other_site, page, pages_requested


def images(host, count, site="", size=10):
    for n in range(count):
        host.put(f"/{n}.png", b"x" * size, "image/png")
    return "".join(f'<img src="{site}/{n}.png">' for n in range(count))


def test_requisites_come_from_any_site_and_use_no_page_budget(crawl, host):
    host.put("/a.css", "@import 'b.css';", "text/css")
    host.put("/b.css", "@import 'a.css'; @font-face{src:url(f.woff2)}", "text/css")
    host.put("/f.woff2", b"\0font", "font/woff2")
    page(host, "/next")
    page(host, "/", "/next", text="<link rel=stylesheet href=a.css>" + images(host, 2, other_site(host, 2)))
    done = crawl("/", requisites=True, follow_links=True, budget=Budget(pages=1))
    assert sorted(pages_requested(host)) == ["/", "/0.png", "/1.png", "/a.css", "/b.css", "/f.woff2"]
    assert (done.counts, done.result.stopped_by) == ({"fetched": 1}, "max_pages")
    assert (done.documents["/f.woff2"].raw, done.documents["/f.woff2"].is_requisite) == (b"\0font", True)


def test_requisites_obey_robots_and_the_guard(crawl, host):
    host.put("/robots.txt", "User-agent: *\nDisallow: /1.png", "text/plain")
    guarded, denied = other_site(host, 3), other_site(host, 4)
    host.routes["/moved.png"] = lambda request: Reply(302, headers={"Location": f"{guarded}/0.png"})
    markup = "".join(images(host, 2, site) for site in ("", other_site(host, 2), guarded, denied))
    page(host, "/", text=markup + "<img src=moved.png><img src=absent.png>")
    config = {"private_hosts": ["127.0.0.1", "127.0.0.2", "127.0.0.4"], "denied_hosts": ["127.0.0.4"]}
    done = crawl("/", requisites=True, config=config)
    assert {request.address for request in host.log} == {"127.0.0.1", "127.0.0.2"}
    assert sorted(pages_requested(host)) == ["/", "/0.png", "/0.png", "/absent.png", "/moved.png"]
    assert done.counts == {"fetched": 1}


def test_requisites_keep_each_sites_pace(crawl, host):
    page(host, "/", text=images(host, 3) + images(host, 3, other_site(host, 2)))
    crawl("/", requisites=True, config={"per_host_delay": 0.1})
    pauses = gaps(host) + gaps(host, "127.0.0.2")
    assert len(pauses) == 7
    assert min(pauses) > 0.09


def test_requisites_spend_the_byte_budget(crawl, host):
    page(host, "/", text=images(host, 30, size=10_000))
    done = crawl("/", requisites=True, budget=Budget(bytes=25_000), config={"per_host_delay": 0.06})
    assert done.result.stopped_by == "max_bytes"
    assert 4 <= len(pages_requested(host)) < 10


def test_an_unchanged_page_still_brings_its_requisites(crawl, host):
    host.put("/a.css", "a{b:url(0.png)}", "text/css")
    images(host, 1)
    page(host, "/", text="<link rel=stylesheet href=a.css>")
    assert crawl("/").documents.keys() == {"/"}
    crawl("/", requisites=True)
    again = crawl("/", requisites=True)
    assert again.documents.keys() == {"/", "/a.css", "/0.png"}
    assert [request.status for request in host.log if request.path != "/robots.txt"][-3:] == [304] * 3


def test_structured_data_is_read_on_request_and_survives_revalidation(crawl, host):
    page(host, "/", text="<meta property=og:title content=Rye><p itemscope><link itemprop=url href=a>")
    page(host, "/plain")
    assert crawl("/", "/plain").documents["/"].microdata is None
    for counts in ({"fetched": 2}, {"not_modified": 2}):
        done = crawl("/", "/plain", structured_data=True)
        rich, plain = done.documents["/"].to_json(), done.documents["/plain"]
        assert done.counts == counts
        assert rich["microdata"] == [{"properties": {"url": [f"{host.url}/a"]}}]
        assert rich["open_graph"] == {"og:title": ["Rye"]}
        assert (plain.microdata, plain.open_graph) == ([], {})
