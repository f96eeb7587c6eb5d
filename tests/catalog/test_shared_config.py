import pytest

from crawlerd.catalog.shared_config import NodeReport, SharedConfig, differences, prevailing

OLD = SharedConfig("old", frozenset({"a"}), frozenset())
NEW = OLD._replace(target="new")


def live(wish, steady_for=1000):
    return NodeReport("id", "host", wish, True, 1, steady_for)


def silent(wish, seconds):
    return NodeReport("id", "host", wish, False, seconds, 5000)


@pytest.mark.parametrize(
    ("newest_first", "expected"),
    [
        pytest.param([], None, id="no worker"),
        pytest.param([live(NEW, 1), live(OLD)], NEW, id="the newest"),
        pytest.param([live(None), live(OLD, 1)], OLD, id="a web crawler has no say"),
        pytest.param([silent(NEW, 20), live(OLD)], None, id="a short silence"),
        pytest.param([silent(NEW, 31), live(OLD)], OLD, id="a long silence"),
        pytest.param([silent(NEW, 600), live(OLD, 5)], None, id="first back from an outage"),
        pytest.param([silent(NEW, 600), live(OLD, 31)], OLD, id="alone after an outage"),
        pytest.param([silent(NEW, 600), silent(OLD, 600)], None, id="all silent"),
    ],
)
def test_whose_wish_prevails(newest_first, expected):
    assert prevailing(newest_first) == expected


def test_differences_name_the_settings_briefly_and_without_secrets():
    other = SharedConfig("new", frozenset("bcdef"), frozenset({"https://me:hunter2@mill.example/index"}))
    assert differences(OLD, OLD) == []
    assert differences(other, OLD) == [
        "discoveryPushUrl differs",
        "networks adds b, c, d and 2 more",
        "networks lacks a",
        "staticIndexUrls adds https://mill.example/index",
    ]
