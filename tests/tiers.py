"""A pytest plugin that splits the tests into a quick tier and a slow tier, and forbids skips in CI.

A test is slow if it has the mark `slow`. The rules below add that mark, and a test may also carry it itself.
"""

import inspect
import os
import re

import pytest

SLOW_PATHS = (
    "tests/catalog/audit/test_audit.py",
    "tests/catalog/audit/test_busy_sellers.py",
    "tests/catalog/onix/test_import.py",
    "tests/catalog/publisher/test_check.py",
    "tests/catalog/sync/test_random_histories.py",
    "tests/cli/",
    "tests/db/test_embedded.py",
    "tests/fleet/",
    "tests/site/content/test_what_people_crawl_for.py",
    "tests/site/durable/test_shared_run.py",
    "tests/site/output/test_replay.py",
    "tests/site/parse/test_like_chromium.py",
    "tests/site/parse/test_parser_bounds.py",
    "tests/site/postgres/test_datasets.py",
    "tests/site/render/",
    "tests/upgrade/",
    "tests/web/console/",
    "tests/web/test_seller_trigger.py",
    "tests/web/test_slow_clients.py",
)
SLOW_FIXTURES = {"bucket", "daemon", "release"}
SLOW_ENGINES = {"durable", "fleet"}
"""The `crawl` fixture runs a test on three engines. The quick tier keeps the one in memory."""
STARTS_A_PROGRAM = re.compile(r"\b(crawlerd|Daemon|program|world\.daemon|world\.run)\(")
"""Searched for in the source of the test function."""
ALWAYS_QUICK = re.compile(r"tests/test_smoke\.py::(?!test_render)")
"""These tests start crawlerd, but stay in the quick tier so that it covers the daemon and the main commands."""


def is_slow(item):
    if ALWAYS_QUICK.match(item.nodeid):
        return False
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return bool(
        item.nodeid.startswith(SLOW_PATHS)
        or SLOW_FIXTURES.intersection(item.fixturenames)
        or ("engine" in item.fixturenames and parameters.get("engine") in SLOW_ENGINES)
        or STARTS_A_PROGRAM.search(inspect.getsource(item.function))
    )


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests")


@pytest.hookimpl(tryfirst=True)  # so that `-m slow` sees the marks
def pytest_collection_modifyitems(config, items):
    for item in filter(is_slow, items):
        item.add_marker("slow")
    option = config.option
    if not (option.all or option.file_or_dir or option.keyword or option.markexpr):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    if report.skipped and os.environ.get("CRAWLERD_TEST_NO_SKIPS"):
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
        report.outcome, report.longrepr = "failed", f"CRAWLERD_TEST_NO_SKIPS forbids this skip. {reason}"
    return report
