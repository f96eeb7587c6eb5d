import re

import pytest
import urllib3
from falcon.inspect import inspect_routes
from jsonschema import ValidationError
from openapi_spec_validator import validate as validate_description

from crawlerd.config.settings import Settings
from crawlerd.metrics import Metrics
from crawlerd.web.app import create_app
from crawlerd.web.context import Context
from tests.web.conftest import DESCRIPTION, validate


def test_the_description_is_valid_and_follows_the_prefix(world):
    served = world.daemon(crawlPath="/beckn/crawl").get("/openapi.json").json()
    validate_description(served)
    assert "/beckn/crawl/trigger" in served["paths"]


def without_converters(path):
    return re.sub(r"\{(\w+):[^}]*\}", r"{\1}", path)


def test_every_route_is_described(database, tmp_path):
    routes = inspect_routes(create_app(Context(Settings(), database, Metrics(), tmp_path)))
    served = {
        (without_converters(route.path), each.method.lower())
        for route in routes
        for each in route.methods
        if not each.internal
    }
    aliases = {("/crawl/trigger", method) for method in ("get", "put", "patch", "delete")}
    aliases |= {("/healthz", "head"), ("/readyz", "head"), ("/console/", "get"), ("/console/sign-in", "get")}
    described = {
        (path, key) for path, item in DESCRIPTION["paths"].items() for key in item if key != "parameters"
    }
    assert served - aliases == described


@pytest.mark.parametrize("body", [b"{}", b'{"version": 1}', b'{"version": "1", "more": 1}'])
def test_a_reply_that_differs_is_noticed(body):
    with pytest.raises(ValidationError):
        validate("GET", "/version", urllib3.HTTPResponse(body, {"Content-Type": "application/json"}, 200))
