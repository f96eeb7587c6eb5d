"""The direction of imports, as CONTRIBUTING.md states it."""

import ast
import graphlib
import re
from collections import defaultdict
from importlib.util import resolve_name

import pytest

from tests.support import ROOT

LAYERS = [{"config"}, {"db", "net"}, {"blobs"}, {"catalog", "site"}, {"cli"}, {"web", "workers"}]
RANK = {"base": -1} | {name: rank for rank, names in enumerate(LAYERS) for name in names}

PURE = """
    errors  ids  text
    net.dates  net.errors  net.guard  net.inflate  net.retry  net.target
    catalog.kinds  catalog.shared_config
    catalog.formats.*
    catalog.clients.listing  catalog.clients.signing
    catalog.publisher.signing  catalog.publisher.table
    catalog.push.bad_items  catalog.push.delivery  catalog.push.footprint  catalog.push.harm  catalog.push.lint
    catalog.push.messages  catalog.push.screening  catalog.push.split
    catalog.poll.results  catalog.poll.supersede  catalog.poll.triage
    catalog.archive.derive  catalog.archive.difference  catalog.archive.excerpts  catalog.archive.history
    catalog.archive.journal_events  catalog.archive.point_in_time
    catalog.sync.brake  catalog.sync.facts  catalog.sync.goal  catalog.sync.outcome  catalog.sync.steps
    catalog.audit.compare  catalog.audit.expectation  catalog.audit.findings  catalog.audit.readback
    catalog.audit.text_sample  catalog.archive.entry_parts
    catalog.admin.any_case
    catalog.onix.go_tables
    site.formats.*  site.model.*
    site.parse.cost  site.parse.directives  site.parse.elements
    site.parse.emptiness  site.parse.extras  site.parse.json_ld
    site.parse.links  site.parse.metadata  site.parse.references  site.parse.resolver  site.parse.structured
    site.parse.xhtml
    site.content.changes  site.content.main_content  site.content.markdown
    site.content.documents  site.content.main_element  site.content.rows
    site.options.logins  site.options.patterns
    site.output.file_names  site.output.surt
""".split()  # noqa: SIM905
"""Modules that do no I/O. Each may import only the others, and what PURE_LIBRARIES names."""

PURE_LIBRARIES = """
    base64 binascii bisect codecs collections contextlib dataclasses datetime decimal difflib email.utils enum errno
    functools gzip hashlib heapq html http.HTTPStatus io ipaddress itertools
    json math operator os.path.commonprefix re string struct threading.Lock
    typing unicodedata urllib.parse uuid xml.parsers zlib
    ada_url html_to_markdown jsonschema_rs nacl office_oxide orjson pdf_inspector publicsuffixlist pypdfium2 re2
    selectolax trafilatura webencodings
""".split()  # noqa: SIM905


def module_of(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("crawlerd.")
    return f"crawlerd.{name}"


SOURCES = {
    module_of(path): path
    for folder in ("crawlerd", "web", "workers")
    for path in (ROOT / folder).rglob("*.py")
}


def imports_of(module, text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def edges():
    found = [(name, each) for name, path in SOURCES.items() for each in imports_of(name, path.read_text())]
    assert ("crawlerd.catalog.sync.job", "crawlerd.db.queue") in found
    assert any(name.startswith("crawlerd.web.") and each.startswith("crawlerd.web.") for name, each in found)
    return found


def is_within(name, prefixes):
    return any(f"{name}.".startswith(prefix.removesuffix(".*") + ".") for prefix in prefixes)


def is_pure(name):
    return is_within(name, [f"crawlerd.{each}" for each in PURE])


def layer_of(module):
    return name if (name := module.split(".")[1]) in (*RANK, "sandbox") else "base"


def may_import(module, imported):
    if is_pure(module) and not (is_pure(imported) or is_within(imported, PURE_LIBRARIES)):
        return False
    if not imported.startswith("crawlerd.") or module == "crawlerd.__main__":
        return True
    ours, theirs = layer_of(module), layer_of(imported)
    if "sandbox" in (ours, theirs):
        return ours == theirs or module == "crawlerd.workers.demo"
    return ours == theirs or RANK[theirs] < RANK[ours]


def refuse_cycles(edges):
    """Within each package, the modules and the folders must not import each other in a circle."""
    graph = defaultdict(set)
    for module, imported in edges:
        ours, theirs = module.split("."), imported.split(".")
        depth = next((n for n, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), 0)
        if depth:
            sibling = ".".join(theirs[: depth + 1])
            if sibling not in SOURCES and f"{sibling}.__init__" not in SOURCES:
                sibling = ".".join([*theirs[:depth], "__init__"])
            graph[".".join(ours[: depth + 1])].add(sibling)
    graphlib.TopologicalSorter(graph).prepare()


def test_imports_point_one_way_and_pure_modules_import_no_io(edges):
    assert [edge for edge in edges if not may_import(*edge)] == []


def test_every_listed_pure_module_exists():
    assert [each for each in PURE if f"crawlerd.{each.replace('*', '__init__')}" not in SOURCES] == []


def test_pure_modules_open_no_files():
    assert [name for name, path in SOURCES.items() if is_pure(name) and " open(" in path.read_text()] == []


def test_no_modules_or_folders_import_each_other(edges):
    refuse_cycles(edges)


@pytest.mark.parametrize(
    "edge",
    [
        ("crawlerd.db.queue", "crawlerd.catalog.kinds"),
        ("crawlerd.site.fetch.fetcher", "crawlerd.catalog.clients.download"),
        ("crawlerd.catalog.formats.verify", "crawlerd.catalog.clients.registry.Registry"),
        ("crawlerd.site.formats.robots", "subprocess"),
        ("crawlerd.sandbox.publisher", "crawlerd.catalog.formats.canonical"),
    ],
)
def test_the_rule_refuses_the_wrong_way(edge):
    assert not may_import(*edge)


def test_the_rule_finds_a_cycle_between_folders(edges):
    with pytest.raises(graphlib.CycleError):
        refuse_cycles([*edges, ("crawlerd.site.fetch.pace", "crawlerd.site.render.messages.Open")])


def test_sql_stays_out_of_the_commands_the_api_and_the_workers():
    upper = [path for name, path in SOURCES.items() if RANK.get(layer_of(name), 0) >= RANK["cli"]]
    assert [
        path.name for path in upper if re.search(r"\b(SELECT|INSERT|UPDATE|LISTEN) ", path.read_text())
    ] == []
