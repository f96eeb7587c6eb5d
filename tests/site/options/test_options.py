"""The table of options, and the patterns."""

import random
import re

import pytest

from crawlerd.cli import crawl_flags
from crawlerd.cli.crawl import crawl as command
from crawlerd.site import Budget, Config, ConfigError, CrawlOptions, crawl
from crawlerd.site.durable import plans
from crawlerd.site.local import whole_site
from crawlerd.site.options.kinds import with_scheme
from crawlerd.site.options.patterns import any_of
from crawlerd.site.options.plan import Plan
from crawlerd.site.options.table import apply

SEED = "https://a.example/"


def from_flags(*arguments):
    given = command.make_context("crawl", list(arguments)).params
    typed = {name: value for name, value in given.items() if name.startswith("option_")}
    return apply(crawl_flags.parse(typed), CrawlOptions(), Config())


@pytest.fixture
def asked(monkeypatch):
    """Makes `crawl()` return its options and config."""
    monkeypatch.setattr(whole_site.Crawler, "crawl", lambda self, options: (options, self.config))


def test_flags_reach_their_fields():
    options, config = from_flags(
        *[
            "--timeout",
            "5",
            "--deny-host",
            "a.example,10.0.0.0/8",
            "--content-type",
            "Text/CSV",
            "--delay",
            "0",
            "--keep",
            "2d",
        ],
        *[
            "--no-robots-sitemaps",
            "--skip-noindex",
            "--max-duration",
            "0",
            "--depth",
            "deep",
            "--scope",
            "HOST",
            "-H",
            "A:b",
        ],
    )
    assert (config.fetch_timeout, config.per_host_delay, config.skip_noindex) == (5, 0, True)
    assert (config.denied_hosts, config.content_types) == (["a.example", "10.0.0.0/8"], ["text/csv"])
    assert (options.keep, options.budget.duration, options.depth.hops) == (172800, -1, 4)
    assert (options.robots_sitemaps, options.scope, options.headers) == (False, "host", {"A": "b"})


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--timeout", "0"),
        ("--content-type", "*/html"),
        ("--deny-host", "http://a/"),
        ("--name", ""),
        ("--header", "secret"),
    ],
)
def test_a_bad_value_names_its_flag(flag, value):
    with pytest.raises(ConfigError, match=f"^{flag}: expected") as caught:
        from_flags(flag, value)
    assert "secret" not in str(caught.value)


def test_crawl_takes_the_commands_options_and_defaults(asked):
    options, config = crawl("a.example", "b.example:8443/a", delay=1, max_bytes=9, run_id="mine")
    assert options.seeds == ["https://a.example", "https://b.example:8443/a"]
    assert (config.per_host_delay, options.run_id, options.depth) == (1, "mine", None)
    assert (options.budget, options.widen_on_redirect) == (Budget(bytes=9, duration=-1), True)


def test_crawl_keeps_the_limits_of_a_budget_or_config(asked):
    assert crawl(SEED, budget=Budget(pages=3, bytes=9), max_pages=5)[0].budget == Budget(pages=5, bytes=9)
    assert crawl(SEED, config=Config(max_duration=7))[0].budget == Budget()


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"name": "docs"}, "durable"),
        ({"keep": 5}, "needs a name"),
        ({"max_bytes": "1"}, "number"),
        ({"delay": -1}, "delay"),
    ],
)
def test_crawl_refuses_what_it_cannot_do(keywords, cause):
    with pytest.raises(ConfigError, match=cause):
        crawl(SEED, **keywords)


def test_local_patterns_keep_pythons_syntax():
    plan = Plan(CrawlOptions(seeds=[SEED], include=["/docs/(?!old)"]), Config())
    assert [plan.passes_patterns(f"{SEED}docs/{each}") for each in ("new", "old")] == [True, False]


def test_a_stored_plan_keeps_its_patterns_linear():
    plan = Plan(CrawlOptions(seeds=[SEED], exclude=["(a+)+$"], linear_patterns=True), Config())
    stored = plans.from_json(*plans.to_json(plan), Config())
    assert [stored.excludes(SEED + "a" * 8000 + end) for end in ("!", "")] == [False, True]


@pytest.mark.parametrize(
    "patterns",
    [
        ["(?=a)"],
        ["(?i)" + r"\pL" * 660],
        [r"(a)\1"],
        ["\0"],
        ["\ud800"],
        ["(a{1000}){1000}"],
        ["a{600}", "b{600}"],
        ["a"] * 101,
        ["(" * 2001],
    ],
)
def test_linear_patterns_past_a_limit_are_refused(patterns):
    with pytest.raises(ValueError, match=r"RE2|ASCII|control|instructions|at most"):
        any_of(patterns, linear=True)


def test_both_engines_agree_on_common_syntax():
    rng = random.Random(13)
    parts = ["a", "b+", "/", r"\d", r"\.", "[^/]*", "(a|/1)", ".?", "a{2}"]
    for _ in range(300):
        pattern = rng.choice(["", "^"]) + "".join(rng.choices(parts, k=3)) + rng.choice(["", "$"])
        url = "".join(rng.choices("ab/1.", k=6))
        assert any_of([pattern], linear=True)(url) == bool(re.search(pattern, url)), (pattern, url)


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("shop.example/?next=http://x.example", "https://shop.example/?next=http://x.example"),
        ("shop.example/out/http://x.example", "https://shop.example/out/http://x.example"),
        ("http://shop.example/", "http://shop.example/"),
    ],
)
def test_a_url_inside_a_bare_address_is_not_its_scheme(typed, read):
    assert with_scheme(typed) == read
