"""What the console shows between two revisions, and how it searches."""

import re

import pytest

from crawlerd.catalog.admin import any_case
from crawlerd.catalog.archive import difference
from crawlerd.catalog.archive.difference import MAX_FIELDS, MAX_VALUE_LENGTH


def fields(before, after):
    [change] = difference.of_catalogs(before, after)
    return change.fields()


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"c": 2, "b": 3}}, [("a.b", "1", "3")]),
        ({"a": 1}, {"a": True}, [("a", "1", "true")]),
        ({"a": None}, {}, [("a", "null", None)]),
        ({"a": ["x"]}, {"a": ["x", {"b": "y"}]}, [("a[1].b", None, '"y"')]),
        ({"a": {}}, {"a": []}, [("a", "{}", "[]")]),
        ({"a": {"b": 1}}, {"a": 1}, [("a", '{"b":1}', "1")]),
    ],
)
def test_each_field_that_differs_is_named_by_its_path(before, after, expected):
    assert fields(before, after) == expected


def test_items_are_matched_by_id_whatever_their_order():
    old = {"resources": [{"id": "kept"}, {"id": "edited", "n": 1}], "offers": [{"id": "gone"}]}
    new = {"resources": [{"id": "new"}, {"id": "edited", "n": 2}, {"id": "kept"}]}
    assert [(each.verb, each.subject, each.id) for each in difference.of_catalogs(old, new)] == [
        ("changed", "resource", "edited"),
        ("added", "resource", "new"),
        ("removed", "offer", "gone"),
    ]


def test_a_long_value_is_cut_to_where_it_differs_and_the_fields_are_limited():
    [field] = fields({"a": "x" * 5000 + "old" + "y" * 5000}, {"a": "x" * 5000 + "new" + "y" * 5000})
    assert ("xoldy" in field.before, "xnewy" in field.after) == (True, True)
    assert len(field.before) == MAX_VALUE_LENGTH + 2
    assert len(fields({}, {"a": list(range(1000))})) == MAX_FIELDS + 1


@pytest.mark.parametrize(
    ("typed", "stored", "is_found"),
    [
        ("éPICERIE", "Épicerie", True),
        ("МОСКВА", "москва", True),
        ("οδοσ", "ΟΔΟΣ οδος", True),
        ("STRASSE", "Straße", True),
        ("straße", "STRASSE", True),
        ("istanbul", "İSTANBUL", True),
        ("ISPARTA", "ısparta", True),
        ("𐐨", "𐐀", True),
        ("a.c", "abc", False),
        ("[^\\", "x[^\\y", True),
        ("e", "é", False),
    ],
)
def test_a_search_ignores_case_and_nothing_else(typed, stored, is_found):
    assert bool(re.search(any_case.pattern(typed), stored)) == is_found
