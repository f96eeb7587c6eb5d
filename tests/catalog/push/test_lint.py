"""Which content gets a warning, as tables."""

from datetime import UTC, datetime

from crawlerd.catalog.push import lint
from tests.catalog.sync.test_goal import table

NOW = datetime(2027, 1, 1, tzinfo=UTC)
NAMED = {"name": "Flour"}
FLOUR = {"id": "r", "descriptor": NAMED, "resourceAttributes": {"@context": "c", "@type": "T"}}
SOUND = {
    "id": "n/c",
    "descriptor": NAMED,
    "provider": {"id": "n", "descriptor": NAMED},
    "resources": [FLOUR],
    "offers": [{"id": "o", "resourceIds": ["r"]}],
}
CONTENT = {
    "a sound catalog": ({}, []),
    "no offers": ({"offers": []}, ["no_offers"]),
    "a resource without an offer": ({"resources": [FLOUR, FLOUR | {"id": "s"}]}, ["unoffered_resources"]),
    "only a provider-wide offer": ({"offers": [{"id": "o"}]}, []),
    "no type": ({"resources": [{"id": "r", "descriptor": NAMED}]}, ["no_type"]),
    "no name": ({"resources": [FLOUR | {"descriptor": None}]}, ["nameless_resources"]),
    "a category as text": ({"resources": [FLOUR | {"category": "Flour"}]}, ["category_as_text"]),
    "an extension": ({"resources": [FLOUR | {"extends": "m"}]}, ["extends_ignored"]),
    "an ended offer": (
        {"offers": [{"id": "o", "validity": {"endDate": "2026-01-01T00:00:00Z"}}]},
        ["offers_ended"],
    ),
}


@table(("changes", "codes"), CONTENT)
def test_what_discovery_would_drop_or_hide_gets_a_warning(changes, codes):
    assert [each.code for each in lint.content_warnings(SOUND | changes, NOW)] == codes


PROMISES = {
    "past": ("2026-12-31T00:00:00Z", ["past_next_update"]),
    "to come": ("2027-01-02T00:00:00Z", []),
    "Go's unset time": ("0001-01-01T00:00:00Z", []),
    "no time": ("soon", []),
}


@table(("next_update", "codes"), PROMISES)
def test_only_a_real_time_that_has_passed_is_overdue(next_update, codes):
    assert [each.code for each in lint.staleness_warnings(next_update, "url", NOW)] == codes
