"""What WARC and WACZ files hold."""

import gc
import gzip
import hashlib
import io
import json
import random
import tracemalloc
import zipfile

import pytest
from warcio.archiveiterator import ArchiveIterator

from crawlerd.sandbox.server import Reply
from crawlerd.site import Config, Crawler, CrawlOptions, Document
from crawlerd.site.model.records import Hop
from crawlerd.site.output.wacz import Wacz
from crawlerd.site.output.warc import Warc
from tests.site.conftest import stored_documents
from tests.support import page

URL = "https://example.org/"


def packed(form, documents):
    return b"".join([form.head(), *map(form.record, documents), form.tail()])


def responses(data):
    """Returns each response's URL, status, Location and body, having checked every digest."""
    found = []
    for record in ArchiveIterator(io.BytesIO(data), check_digests="raise"):
        body, head = record.content_stream().read(), record.http_headers
        if record.rec_type == "response":
            found.append(
                (record.rec_headers["WARC-Target-URI"], int(head.get_statuscode()), head["Location"], body)
            )
    return found


def redirect(host, path, target, status=302, **headers):
    host.routes[path] = lambda request: Reply(status, headers={"Location": target, **headers})


def test_a_warc_has_each_hop_the_true_status_and_the_header_bytes_but_no_credentials(crawl, host):
    disposition = 'attachment; filename="résumé 日本.txt"'.encode()
    redirect(host, "/", "/b", 301, **{"Set-Cookie": "id=secret"})
    redirect(host, "/b", "/c?d", 307)
    headers = {"Content-Type": "text/plain", "Content-Encoding": "gzip"}
    host.files["/c"] = Reply(
        226, gzip.compress(b"rye"), headers | {"Content-Disposition": disposition.decode("latin-1")}
    )
    done = crawl("/", headers={"X-Token": "secret"}, config={"user_agent": "mill/1"})
    data = packed(Warc(), done.documents.values())
    assert responses(data) == [
        (f"{host.url}/", 301, "/b", b""),
        (f"{host.url}/b", 307, "/c?d", b""),
        (f"{host.url}/c?d", 226, None, b"rye"),
    ]
    assert b"\r\nContent-Disposition: " + disposition + b"\r\n" in data
    assert f"GET /c?d HTTP/1.1\r\nHost: 127.0.0.1:{host.port}\r\nUser-Agent: mill/1\r\n".encode() in data
    assert data.count(b"WARC-Type: request") == 3
    assert b"secret" not in data


def test_a_page_that_was_not_modified_is_archived_as_the_earlier_200(crawl, host):
    url = page(host, "/", text="rye")
    crawl("/")
    again = crawl("/")
    assert again.counts == {"not_modified": 1}
    assert responses(packed(Warc(), again.documents.values())) == [(url, 200, None, b"rye")]


def test_every_url_that_leads_to_a_page_is_archived_and_the_page_once(crawl, host):
    url = page(host, "/page", text="rye")
    for path in ("/a", "/b"):
        redirect(host, path, "/page")
    if crawl.database:
        run_id = crawl("/a", "/b", "/page").result.run_id
        repeated = stored_documents(crawl.database, run_id)
        once = [each for each in repeated if not each.is_repeat]
    else:
        crawler = Crawler(Config(per_host_delay=0, private_hosts=["127.0.0.1"]))
        options = CrawlOptions(seeds=[f"{host.url}/a", f"{host.url}/b", url])
        once, repeated = list(crawler.crawl(options)), list(crawler.crawl(options).with_repeats())
    assert [each.is_repeat for each in once] == [False]
    assert sorted(responses(packed(Warc(), repeated))) == [
        (f"{host.url}/a", 302, "/page", b""),
        (f"{host.url}/b", 302, "/page", b""),
        (url, 200, None, b"rye"),
    ]


def test_redirects_for_a_cookie_check_leave_no_loop():
    hops = [Hop(URL, 302, [("Location", "/check")]), Hop(f"{URL}check", 302, [("Location", "/")])]
    data = packed(Warc(), [Document(url=URL, hops=hops, status=200, raw=b"rye")])
    assert responses(data) == [(f"{URL}check", 302, "/", b""), (URL, 200, None, b"rye")]


def test_a_header_stays_on_its_line_and_a_cut_body_is_marked():
    document = Document(
        url=URL, status=299, headers=[("A", "日\r\nLocation: x")], raw=b"ry", body_truncated=True
    )
    data = packed(Warc(), [document, Document(url=f"{URL}expired")])
    assert responses(data) == [(URL, 299, None, b"ry")]
    assert b"WARC-Truncated: length" in data


def some_documents():
    html = {"status": 200, "content_type": "text/html"}
    return [
        Document(
            url=f"{URL}z", hops=[Hop(f"{URL}m", 302, [("Location", "/z")])], title="Rye", raw=b"page", **html
        ),
        Document(url=f"{URL}a", source_hint=f"requisite:{URL}z", raw=b"frame", **html),
        Document(
            url=f"{URL}z",
            hops=[Hop(f"{URL}n", 302, [("Location", "/z")])],
            is_repeat=True,
            raw=b"page",
            **html,
        ),
        Document(url=f"{URL}expired", **html),
    ]


def test_a_wacz_indexes_its_records_lists_its_pages_and_has_true_digests():
    package = zipfile.ZipFile(io.BytesIO(packed(Wacz(), some_documents())))
    assert package.getinfo("archive/data.warc.gz").compress_type == zipfile.ZIP_STORED
    index = [line.split(" ", 2) for line in package.read("indexes/index.cdx").decode().splitlines()]
    assert [key for key, _, _ in index] == [f"org,example)/{name}" for name in "amnz"]
    for entry in (json.loads(line[2]) for line in index):
        record = package.read(f"archive/{entry['filename']}")[int(entry["offset"]) :][: int(entry["length"])]
        assert [each[:2] for each in responses(gzip.decompress(record))] == [
            (entry["url"], int(entry["status"]))
        ]
    pages = map(json.loads, package.read("pages/pages.jsonl").splitlines()[1:])
    assert [(each["url"], each["title"]) for each in pages] == [(f"{URL}z", "Rye")]
    listed = json.loads(package.read("datapackage.json"))["resources"]
    listed.append(json.loads(package.read("datapackage-digest.json")))
    assert [each["path"] for each in listed] == package.namelist()[:-1]
    for each in listed:
        assert each["hash"] == f"sha256:{hashlib.sha256(package.read(each['path'])).hexdigest()}"


def test_a_wacz_may_pass_the_limit_of_a_plain_zip(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1500)
    data = packed(Wacz(), some_documents())
    assert b"PK\x06\x06" in data
    assert zipfile.ZipFile(io.BytesIO(data)).testzip() is None


def test_a_wacz_holds_no_bodies():
    form, body = Wacz(), random.Random(4).randbytes(100_000)
    tracemalloc.start()
    written = sum(len(form.record(Document(url=f"{URL}{n}", status=200, raw=body))) for n in range(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < written / 5


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_unfinished_wacz_prints_no_traceback():
    cycle = [Wacz()]
    cycle.append(cycle)
    assert cycle[0].head().startswith(b"PK")
    del cycle
    gc.collect()
