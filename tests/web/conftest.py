import re

import pytest
from jsonschema import Draft202012Validator

from crawlerd.web.openapi import describe
from tests.support import Daemon

DESCRIPTION = describe("/crawl/")


def closed(schema):
    """Clients must allow new keys, but here a key that is not described is a fault."""
    if not isinstance(schema, dict):
        return schema
    strict = (
        {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    )
    return strict | {name: closed(value) for name, value in schema.items()}


def validate(method, path, reply):
    for template, operations in DESCRIPTION["paths"].items():
        if (
            re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path.partition("?")[0])
            and method.lower() in operations
        ):
            responses = operations[method.lower()]["responses"]
            content = (responses.get(str(reply.status)) or responses["default"]).get("content")
            kind = reply.headers.get("Content-Type", "").partition(";")[0]
            if content is None or "*/*" in content:
                continue
            assert kind in content
            if kind == "application/json":
                schema = content[kind]["schema"] | {"components": DESCRIPTION["components"]}
                Draft202012Validator(closed(schema)).validate(reply.json())


@pytest.fixture(autouse=True)
def every_reply_is_as_described(monkeypatch):
    request = Daemon.request

    def checked(self, method, path, **options):
        validate(method, path, reply := request(self, method, path, **options))
        return reply

    monkeypatch.setattr(Daemon, "request", checked)
