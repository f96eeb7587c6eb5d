import json
import re
import subprocess

import urllib3
import yaml

from crawlerd.sandbox.network import NETWORK
from tests.support import ROOT, accepts, goods, page, program, reserved_port, running, wait_for

CONFIG = ROOT / "config"
ALERTS = yaml.safe_load((CONFIG / "rules.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((CONFIG / "grafana-dashboard.json").read_text())["panels"]


def test_the_files_pass_promtool_and_every_alert_has_a_case():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "test-rules.yml"]):
        done = subprocess.run([program("promtool"), *arguments], cwd=CONFIG, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    for path in (CONFIG / "test-rules.yml", ROOT / "docs" / "operations.md"):
        assert [each["alert"] for each in ALERTS if each["alert"] not in path.read_text()] == []


def test_every_query_has_data_from_two_real_nodes(world, tmp_path):
    command, port = program("prometheus"), reserved_port()
    mill = world.publisher("mill.example")
    for name in "abc":
        mill.publish(goods(name))
    search = world.discovery.serve_search(world.database.dsn.main)
    world.keys["discoveryReadUrl"] = search.read_url
    nodes = [
        world.daemon(webPrivateHosts="127.0.0.1"),
        world.daemon("--roles", "worker", webPrivateHosts="127.0.0.1"),
    ]
    nodes[0].post("/v1/fetch", {"url": page(world.host, "/")})
    nodes[0].post("/v1/runs", {"seeds": [world.host.url], "name": "docs", "every": "1h"})
    nodes[0].post("/crawl/trigger", {"networkId": NETWORK})
    assert nodes[1].post("/crawl/trigger", {"networkId": NETWORK}).status == 404

    config = yaml.safe_load((CONFIG / "prometheus.yml").read_text())
    config |= {"global": {"scrape_interval": "500ms"}, "rule_files": [str(CONFIG / "rules.yml")]}
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [
        node.url.removeprefix("http://") for node in nodes
    ]
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))

    def values(query):
        reply = urllib3.request("GET", f"http://127.0.0.1:{port}/api/v1/query", fields={"query": query})
        return (
            [float(each["value"][1]) for each in reply.json()["data"]["result"]]
            if reply.status == 200
            else []
        )

    flags = {
        "config.file": "prometheus.yml",
        "storage.tsdb.path": "data",
        "web.listen-address": f"127.0.0.1:{port}",
    }
    with running(command, *(f"--{name}={value}" for name, value in flags.items()), cwd=tmp_path):
        wait_for(lambda: accepts(port) and values('crawler_catalogs{state="live"}') == [3, 3], 60)
        conditions = [re.sub(r"\s(>|==)\s", r" \1 bool ", each["expr"]) for each in ALERTS]
        charts = [t["expr"].replace("$__rate_interval", "1m") for panel in PANELS for t in panel["targets"]]
        for query in conditions + charts:
            wait_for(lambda query=query: values(query))
        assert [query for query in conditions if any(values(query))] == []
        shown = {
            panel["title"]: values(panel["targets"][0]["expr"]) for panel in PANELS if panel["type"] == "stat"
        }
        assert (shown["Nodes up"], shown["Leaders"], shown["Live catalogs"]) == ([2], [1], [3])
        assert values('sum(crawler_pushes_total{outcome="accepted"})') == [3]
    for query in conditions + charts:
        assert not re.search(r"(?<!max\()(?<!\(kind\) \()crawler_(queue_|catalogs|index)", query), query
