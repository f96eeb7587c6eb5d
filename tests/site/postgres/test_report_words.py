"""People's words for why a URL gave no page."""

import json

import pytest

from crawlerd.site.model.causes import Cause
from crawlerd.site.postgres.report import CAUSE_WORDS, Report


def test_every_cause_has_words():
    assert set(CAUSE_WORDS) == set(Cause)


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({}, ""),
        ({"code": "gone", "status": 404}, "Not found (HTTP 404)"),
        ({"code": "status", "status": 401}, "It needs a login (HTTP 401)"),
        ({"code": "status", "status": 502}, "The server had an error (HTTP 502)"),
        ({"code": "status", "status": 302}, "A redirect that leads nowhere (HTTP 302)"),
        ({"code": "status", "status": 999}, "An answer that is not a page (HTTP 999)"),
        ({"code": "redirect_loop", "status": 302}, "Its redirects go in a loop, or there are too many"),
        ({"code": "network", "cause": "timed out"}, "The site gave no usable answer: timed out"),
        ({"code": "other", "cause": "its message"}, "its message"),
    ],
)
def test_the_words_follow_from_the_cause_and_the_status(stored, words):
    assert Report.read(json.dumps(stored)).in_words() == words
