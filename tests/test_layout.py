"""The direction of imports, as CONTRIBUTING.md states it."""

import ast
import re

import pytest

from tests.support import ROOT

LAYERS = [{"config"}, {"db", "net"}, {"blobs"}, {"catalog", "site"}, {"cli"}, {"web", "workers"}]
RANK = {"base": -1} | {name: rank for rank, names in enumerate(LAYERS) for name in names}
SOURCES = [path for folder in ("crawlerd", "web", "workers") for path in (ROOT / folder).rglob("*.py")]
DOES_IO = (
    "crawlerd.db",
    "crawlerd.net.client",
    "crawlerd.net.graft",
    "crawlerd.net.sockets",
    "crawlerd.metrics",
    "psycopg",
    "socket",
    "urllib3",
)


def module_of(path):
    return "crawlerd." + ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("crawlerd.")


def layer_of(module):
    return name if (name := module.split(".")[1]) in (*RANK, "sandbox") else "base"


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def may_import(module, imported):
    if ".rules." in module and (
        imported.startswith(DOES_IO) or re.match(r"crawlerd\.(catalog|site)\.(?!rules)", imported)
    ):
        return False
    if not imported.startswith("crawlerd.") or module == "crawlerd.__main__":
        return True
    ours, theirs = layer_of(module), layer_of(imported)
    if "sandbox" in (ours, theirs):
        return ours == theirs or module == "crawlerd.workers.demo"
    return ours == theirs or RANK[theirs] < RANK[ours]


def test_imports_point_one_way():
    edges = [(module_of(path), imported) for path in SOURCES for imported in imports_of(path)]
    assert ("crawlerd.catalog.sync_job", "crawlerd.db.queue") in edges
    assert [edge for edge in edges if not may_import(*edge)] == []


@pytest.mark.parametrize(
    "edge",
    [
        ("crawlerd.db.queue", "crawlerd.catalog.store"),
        ("crawlerd.site.fetcher", "crawlerd.catalog.download"),
        ("crawlerd.catalog.rules.verify", "crawlerd.catalog.registry.Registry"),
        ("crawlerd.sandbox.publisher", "crawlerd.catalog.rules.canonical"),
    ],
)
def test_the_rule_refuses_the_wrong_way(edge):
    assert not may_import(*edge)


def test_sql_stays_out_of_the_commands_the_api_and_the_workers():
    upper = [path for path in SOURCES if RANK.get(layer_of(module_of(path)), 0) >= RANK["cli"]]
    assert [
        path.name for path in upper if re.search(r"\b(SELECT|INSERT|UPDATE|LISTEN) ", path.read_text())
    ] == []
