"""A run's accounting and its caches, without a server."""

import pytest

from crawlerd.site import Budget
from crawlerd.site.fetch.robots_cache import RobotsCache
from crawlerd.site.frontier import Item
from crawlerd.site.model.causes import Cause
from crawlerd.site.report.tally import Tally
from crawlerd.site.run.queued import QueuedUrls
from crawlerd.site.run.run_budget import RunBudget

URL = "http://shop.example/a"


@pytest.mark.parametrize(
    ("budget", "tally", "drained", "reason"),
    [
        (Budget(pages=5), Tally(started=4), False, None),
        (Budget(pages=5), Tally(started=4), True, "frontier_drained"),
        (Budget(pages=5), Tally(started=5), False, "max_pages"),
        (Budget(pages=5), Tally(started=5, under_way=1), False, None),
        (Budget(pages=5), Tally(started=5, serving=1), False, None),
        (Budget(pages=-1), Tally(started=5000), False, None),
        (Budget(bytes=100), Tally(bytes_retained=100), False, "max_bytes"),
        (Budget(duration=10), Tally(), False, "max_duration"),
        (Budget(), Tally(failures_in_a_row=5), False, None),
        (Budget(), Tally(failures_in_a_row=6), False, "repeated_fetch_failures"),
    ],
)
def test_why_a_run_stops(budget, tally, drained, reason):
    assert RunBudget(budget, 2, tally).stop_reason(10, drained=drained) == reason


@pytest.mark.parametrize(
    ("tally", "kinds"),
    [
        (Tally(), {"page", "sitemap", "requisite", "check"}),
        (Tally(listed=5), {"page", "requisite", "check"}),
        (Tally(listed=5, passed_over=1), {"page", "sitemap", "requisite", "check"}),
        (Tally(started=5, serving=1), {"requisite", "check"}),
        (Tally(started=5), set()),
    ],
)
def test_what_a_budget_of_five_pages_lets_start(tally, kinds):
    assert set(RunBudget(Budget(pages=5), 2, tally).startable_kinds()) == kinds


def test_a_retry_reuses_its_slot_and_a_full_host_skips_the_next_page():
    budget, item = RunBudget(Budget(host_pages=1), 2), Item(URL)
    assert [budget.admit(item), budget.admit(item), budget.admit(Item(URL + "b"))] == [
        None,
        None,
        Cause.HOST_BUDGET,
    ]
    assert budget.tally.started == 1


def test_a_queued_url_is_queued_again_only_nearer_to_a_seed_or_for_another_purpose():
    queued = QueuedUrls()
    queued.note([Item(URL, depth=2)])
    assert [queued.has("page", URL, within_depth=depth) for depth in (1, 2, 3)] == [False, True, True]
    assert not queued.has("check", URL)


def test_robots_answers_expire_and_the_oldest_are_evicted():
    now = 0.0
    cache = RobotsCache(lambda: now)
    for number in range(20):
        cache.put(f"http://{number}.example", "", b"#" * 500_000, "", 60)
    assert (bool(cache.get("http://0.example", "")), bool(cache.get("http://19.example", ""))) == (
        False,
        True,
    )
    now = 60.0
    assert cache.get("http://19.example", "") is None
