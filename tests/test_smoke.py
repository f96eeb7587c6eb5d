"""Short tests of the main commands. .ci/lowest and .ci/newest run them on other dependency and Python versions."""

import json

from tests.support import crawlerd, goods, page, program, wait_for

ID = "mill.example/flour"


def test_serve_answers_its_probes_and_syncs(world):
    world.publisher("mill.example").publish(goods(ID))
    daemon = world.daemon()
    wait_for(lambda: world.holds(goods(ID)))
    for path in ("/healthz", "/readyz", "/version", "/openapi.json", "/console", "/console/runs", "/v1/runs"):
        assert daemon.get(path).status == 200, path
    wait_for(lambda: daemon.metric("crawler_push_duration_seconds_count") == 1)
    assert daemon.post("/v1/runs", b"{]").status == 400
    assert daemon.stop() == 0


def test_sync_and_status(world):
    world.publisher("mill.example").publish(goods(ID))
    assert "1 pushed" in world.run("sync").stdout
    world.assert_holds(goods(ID))
    assert "live" in world.run("status").stdout


def test_crawl_and_resume(host, dsn, tmp_path):
    page(host, "/", "/a", "/private", text="<title>Home</title>")
    page(host, "/a", text="<main><h1>Flour</h1><p>Ground on Tuesdays.</p></main>")
    options = ["--allow-private-hosts", "--delay", 0, "--exclude", "/private", "--content", "markdown"]
    done = crawlerd(
        "crawl", host.url, *options, "--durable", "--json", "-o", tmp_path / "first.jsonl", DATABASE_URL=dsn
    )
    output = tmp_path / "again.jsonl"
    crawlerd("crawl", "--resume", json.loads(done.stdout)["run_id"], "-o", output, DATABASE_URL=dsn)
    pages = output.read_text().splitlines()
    assert len(pages) == 2
    assert any("# Flour" in each for each in pages)


def test_render(host, tmp_path):
    program("chromium")
    url = page(host, "/", text="<script>document.title = 'ren' + 'dered'</script>")
    crawlerd("crawl", url, "--allow-private-hosts", "--render", "always", "-o", tmp_path / "pages.jsonl")
    assert json.loads((tmp_path / "pages.jsonl").read_text())["title"] == "rendered"
