"""Several processes work on one run, and lock its row only to count."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from crawlerd.site import Budget
from crawlerd.site.frontier import Item
from crawlerd.site.postgres import frontier
from tests.support import wait_for

WAITING = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"


def page(name, depth=1):
    return Item(f"http://shop.example/{name}", "run", depth)


@pytest.mark.parametrize("engine", ["fleet"], indirect=True)
@pytest.mark.parametrize(("budget", "expected"), [(257, 257), (-1, 400)])
def test_sites_that_link_to_each_other_fetch_exactly_the_budget(crawl, host, budget, expected):
    chance = random.Random(7)
    urls = [f"http://127.0.0.{site}:{host.port}/{number}" for site in (1, 2, 3, 4) for number in range(100)]
    for number in range(100):
        targets = [f"/{(number + 1) % 100}", *chance.sample(urls, 30)]
        host.put(f"/{number}", "".join(f'<a href="{url}">more</a>' for url in targets), "text/html")

    crawled = crawl(
        *urls[::100],
        config={"per_host_delay": 0},
        follow_links=True,
        depth=200,
        budget=Budget(pages=budget),
    )

    asked = Counter((each.address, each.path) for each in host.log if each.path != "/robots.txt")
    assert (len(asked), asked.total(), crawled.result.fetched) == (expected, expected, expected)


def test_offers_of_the_same_urls_in_opposite_orders_do_not_deadlock(database):
    first, middle, last = sorted(map(page, "abc"), key=lambda item: item.key)

    def offer(items):
        with database.direct() as session, session.transaction():
            return frontier.offer(session, items).added

    with ThreadPoolExecutor(2) as pool, database.direct() as holder:
        with holder.transaction(force_rollback=True):
            frontier.offer(holder, [middle])
            offers = [pool.submit(offer, [first, middle, last]), pool.submit(offer, [last, middle, first])]
            wait_for(lambda: len(database.rows(WAITING)) == 2)
        assert sorted(len(each.result()) for each in offers) == [0, 3]


def test_a_url_that_another_visit_is_adding_at_a_greater_depth_still_moves_nearer(database):
    with ThreadPoolExecutor(1) as pool, database.direct() as other:
        with other.transaction():
            frontier.offer(other, [page("a", depth=5)])
            offering = pool.submit(frontier.offer, database, [page("a", depth=2)])
            wait_for(lambda: database.rows(WAITING))
        picked = page("a", depth=5)
        frontier.move_nearer(database, offering.result().nearer, [picked])
    assert (picked.depth, database.rows("SELECT depth FROM crawlerd.frontier")) == (2, [(2,)])
